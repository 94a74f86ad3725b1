local cjson = require "cjson"
local helpers = require "spec.policy.helpers"
local support = require "support"

local SHIPPED = { "default", "game", "proxy", "batch", "spin", "adaptive" }

describe("leasedog policy check", function()
  local source = [[return {
    lease = function(lock) return lock.held_ms > 0 and "1m" or "5s" end,
    rules = { { match = "cron:*", max_hold = "2h" } },
  }]]

  it("prints each effective setting and where it comes from", function()
    local result = helpers.run("check", helpers.file(source))
    assert.equal(0, result.status)
    assert.matches("\n  lease +function: 5s to 1m +line 2\n", result.stdout)
    assert.matches("\n  retry_interval +1.5s +default\n", result.stdout)
    assert.matches('\nrule 1: "cron:%*"\n  max_hold +2h +line 3\n', result.stdout)
  end)

  it("prints them as JSON", function()
    local path = helpers.file(source)
    local shown = helpers.run_json("check", path)
    local lease = { form = "function", min = 5000, max = 60000, from = path, line = 2 }
    assert.same(lease, shown.settings.lease)
    assert.equal(cjson.null, shown.settings.max_hold.value)
    local rule = shown.rules[1]
    assert.same({ "cron:*", 7200000 }, { rule.match, rule.settings.max_hold.value })
  end)

  for what, case in pairs {
    ["after many attempts"] = { "backoff = function(l) return 2 ^ l.attempt end", "attempt=" },
    ["before any answer"] = { "lease = function(l) return 1e4 * l.rtt_ms end", "rtt_ms=0" },
    ["for a connection"] = { "backoff = function(l) return l.name:byte() end", "kind=connection" },
    ["for one kind"] = { "lease = function(l) return l.kind ~= 'read' and 500 end", "kind=read" },
    ["for a name in its source"] = {
      "lease = function(l) return l.name:find('^job:') and 30 or 500 end",
      'name="job:"',
    },
    ["in a rule"] = { "rules = { { match = 'x[a-c]*', lease = function() end } }", 'name="xa1"' },
  } do
    it("finds a function that fails only " .. what, function()
      local result = helpers.run("check", helpers.file("return {\n" .. case[1] .. "}"))
      assert.equal(78, result.status)
      helpers.assert_contains(result.stderr, "p.lua:2: ", case[2])
    end)
  end

  it("warns of a rule that an earlier one hides, and shows prints", function()
    local path = helpers.file [[print("loading") return { rules = {
      { match = "a:1" }, { match = "a:*" }, { match = "a:b*" } } }]]
    assert.same({
      "printed: loading",
      'warning: rule "a:b*" is hidden by "a:*", as the first match wins',
    }, helpers.run_json("check", path).notes)
  end)

  for fields, reading in pairs {
    ["max_hold = 3600"] = 'max_hold = 3600 is read as milliseconds, which is 3.6s; write "3600s"',
    ["max_hold = '86400'"] = "max_hold = 86400 is read as milliseconds",
    ["stall_limit = 600"] = "stall_limit = 600 is read as milliseconds",
    ["lease = 300"] = "lease = 300 is read as milliseconds, which is 300ms",
    ["command_timeout = 30"] = "command_timeout = 30 is read as milliseconds",
    ["retry_interval = 2"] = "retry_interval = 2 is read as milliseconds",
    ["rules = {{ match = 'a*', lease = 3600 }}"] = 'lease of rule "a*" = 3600 is read as milli',
    ["lease = '500m'"] = "lease is read as 8h20m",
    ["max_hold = '5s'"] = "a lock still lasts for its lease of 30s",
  } do
    it("says how it reads " .. fields, function()
      local notes = helpers.run_json("check", helpers.file("return { " .. fields .. " }")).notes
      helpers.assert_contains(table.concat(notes, "\n"), reading)
    end)
  end

  for glob, reading in pairs {
    ["{cron,batch}:*"] = "braces and what is in them stand for themselves",
    ["shard{1..4}:*"] = "braces and what is in them stand for themselves",
    ["a:*|b:*"] = "| stands for itself",
    ["a:*, b:*"] = "one glob, not a list",
    ["cron:* "] = "the space at its end",
    [" cron:*"] = "the space at its start",
    ["cron：*"] = '"：" is U+FF1A, not the ASCII character',
    ["cron:＊"] = "U+FF0A",
    ["cron–job:*"] = "U+2013",
    ["cron:*\194\160"] = "U+00A0",
    ["cron:\226\128\139*"] = "U+200B, which cannot be seen",
    ["cron:*\t"] = "U+0009",
    ["cron:"] = "matches only that one name",
    ["player:<id>"] = "matches only that one name",
    ["cron:%"] = "% stands for itself",
    ["!cron:*"] = "! stands for itself",
    ["cron:*$"] = "$ stands for itself",
    ["${APP}:*"] = "no variable is filled in",
    ["job:[!a]*"] = "[^ is the set of all other bytes",
    ["job:[0-9]+"] = "does not repeat it",
    ["job:[1-12]"] = "range of longer numbers",
    ["job:[[:digit:]]"] = "no named sets",
    ["[cron]:*"] = "just one of its letters",
    ["[甲乙]:*"] = "never a whole wide character",
    ["job:\\d*"] = "before a letter or digit",
  } do
    it(("says how it reads the glob %q"):format(glob), function()
      local path = helpers.file(("return { rules = {{ match = %q, lease = '5s' }} }"):format(glob))
      local notes = helpers.run_json("check", path).notes
      assert.equal(1, #notes)
      helpers.assert_contains(notes[1], "warning: rule ", reading)
    end)
  end

  it("does not doubt ordinary values and globs, or a character that is escaped", function()
    local path = helpers.file [=[return {
      lease = 30000, max_hold = 3600000, retry_interval = 50, command_timeout = "30ms", rules = {
        { match = "{user:1}:*", lease = "300ms" }, { match = "玩家:*" }, { match = "café:?" },
        { match = "job:[a-f0-9][^x]*" }, { match = [[a\|b*]] }, { match = "/a%20b/*" },
        { match = "daily report" }, { match = "host.*" }, { match = "x:[abc]" } } }]=]
    assert.same({}, helpers.run_json("check", path).notes)
  end)

  it("passes each shipped policy, by name and as a file", function()
    for _, name in ipairs(SHIPPED) do
      local path = ("%s/scripts/policies/%s.lua"):format(support.paths.root, name)
      assert.same({}, helpers.run_json("check", name).notes)
      assert.equal(path, helpers.run_json("check", path).policy)
    end
  end)

  it("reads a pipe", function()
    local script = 'echo "return { lease = 700 }" | "$0" policy check --json /dev/stdin'
    local result = support.run { "sh", "-c", script, support.paths.leasedog }
    assert.equal(700, cjson.decode(result.stdout).settings.lease.value)
  end)
end)

describe("leasedog policy simulate", function()
  local function times_of(run, event)
    local times = {}
    for _, moment in ipairs(run.events) do
      times[#times + 1] = moment.event == event and moment.at_ms or nil
    end
    return times
  end

  it("renews at the ratio, and gives the figures for the default", function()
    local run = helpers.run_json("simulate", "default", "--hold", "35s", "--rtt", "2ms")
    assert.same({ 10002, 20002, 30002 }, times_of(run, "renewed"))
    assert.same({ 20000, 30000 }, { run.crash_blocks_min_ms, run.crash_blocks_max_ms })
    assert.near(19650, run.longest_outage_survived_ms, 50)
    assert.near(1000, run.renewals_per_s, 25)
    assert.is_true(run.calls_per_s > run.renewals_per_s / 128 and run.calls_per_s < 1000)
  end)

  for _, name in ipairs { "default", "game", "adaptive" } do
    it("survives the outage that it says " .. name .. " survives, and little more", function()
      local figures = helpers.run_json("simulate", name, "--rtt", "20ms")
      local function outage_of(length_ms)
        local outage = ("%dms+%dms"):format(figures.worst_outage_start_ms, length_ms)
        return helpers.run_json("simulate", name, "--rtt", "20ms", "--outage", outage)
      end
      local survived = outage_of(figures.longest_outage_survived_ms)
      assert.same({ false, 1 }, { survived.lost, #times_of(survived, "recovered") })
      assert.is_true(outage_of(figures.longest_outage_survived_ms + 30).lost)
    end)
  end

  it("follows the rule of --name, to max_hold", function()
    local path =
      helpers.file 'return { rules = { { match = "job", lease = "3s", max_hold = "5s" } } }'
    local run = helpers.run_json("simulate", path, "--name", "job")
    local last = run.events[#run.events]
    assert.same({ "lost", "max_hold" }, { last.event, last.reason })
    assert.near(10000, run.renewals_per_s, 250)
    assert.is_false(helpers.run_json("simulate", path).lost)
  end)

  it("shows adaptive growing its lease, and renewing earlier on a slow link", function()
    local long = helpers.run_json("simulate", "adaptive", "--hold", "10m")
    assert.equal(120000, long.crash_blocks_max_ms)
    local quick = times_of(helpers.run_json("simulate", "adaptive"), "sent")
    local slow = times_of(helpers.run_json("simulate", "adaptive", "--rtt", "100ms"), "sent")
    assert.same({ 2490, 1500 }, { quick[2], slow[2] })
  end)

  it("draws the lease, the retries and the loss", function()
    local result = helpers.run("simulate", "default", "--outage", "25s+40s")
    assert.equal(0, result.status)
    assert.matches("\n +A +%^ +%^ +x?[x! ]*x[x ]*L +\n", result.stdout)
    helpers.assert_contains(result.stdout, "30s │", "█", "░", "lost: Redis did not confirm")
    helpers.assert_contains(result.stdout, "always survived", "blocks others   20s to 30s")
  end)

  it("exits 78 when a function fails on the way", function()
    local result = helpers.run("simulate", helpers.file "return { backoff = function() end }")
    assert.equal(78, result.status)
    helpers.assert_contains(result.stderr, "p.lua:1: backoff returned nil")
  end)

  it("explains a mistake in the command line", function()
    for phrase, arguments in pairs {
      ["START+LENGTH"] = { "simulate", "default", "--outage", "5s" },
      ["needs a unit"] = { "simulate", "default", "--outage", "5+10" },
      ["longer than the lease"] = { "simulate", "proxy", "--rtt", "5s" },
      ["shorten --hold"] = { "simulate", "game", "--hold", "300d" },
      ["belong to simulate"] = { "check", "default", "--name", "a" },
      ['did you mean "check"'] = { "chekc", "default" },
      ["name a policy"] = { "check" },
    } do
      local result = helpers.run(unpack(arguments))
      assert.equal(64, result.status, phrase)
      helpers.assert_contains(result.stderr, phrase)
    end
  end)
end)
