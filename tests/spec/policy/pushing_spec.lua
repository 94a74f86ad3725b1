local cjson = require "cjson"
local deployments = require "support.deployments"
local engines = require "support.engines"
local helpers = require "spec.policy.helpers"
local quorum = require "support.quorum"
local support = require "support"
local terminal = require "support.terminal"

local KEY = "pushed_policy:@default"
local LIMITED = "return { max_hold = '100ms' }"

local function lease(seconds)
  return ("return {\n  version = 'v%d',\n  lease = '%ds',\n}\n"):format(seconds, seconds)
end

local function argv(target, ...)
  return { support.paths.leasedog, "policy", "--url", target.url, ... }
end

local function run(target, ...)
  return support.run(argv(target, ...), { stdin = "" })
end

local function json(target, ...)
  local result = run(target, "--json", ...)
  assert.equal(0, result.status, result.stderr)
  return cjson.decode(result.stdout)
end

local function push(target, source, ...)
  return json(target, "push", helpers.file(source), ...)
end

local function lease_s(engine)
  return helpers.setting(engine, "lease").value / 1000
end

local function count_with_lease(fleet, seconds)
  local count = 0
  for _, engine in ipairs(fleet) do
    count = count + (lease_s(engine) == seconds and 1 or 0)
  end
  return count
end

local function start_fleet(target, count)
  local fleet = {}
  for i = 1, count do
    fleet[i] = engines.connect(target, nil, { policy = "fleet" })
  end
  support.wait_until(function()
    return json(target, "versions").on_default == count
  end, "the engines to listen")
  return fleet
end

describe("a pushed policy", function()
  for name, start in pairs {
    ["one server"] = support.start_redis,
    Sentinel = deployments.start_sentinel,
    ["a cluster"] = deployments.start_cluster,
    ["a quorum"] = quorum.start,
  } do
    it("goes to a canary, to all, to newcomers and back, on " .. name, function()
      local target = start()
      local fleet = start_fleet(target, 10)
      local bystander = engines.connect(target, nil, { policy = "fleet:other" })
      assert.equal(10, #push(target, lease(11)).took)

      local canary = push(target, lease(12), "--canary", "20%")
      assert.same({ 2, 2, 10 }, { #canary.took, canary.changing, canary.engines })
      assert.equal(
        "-   version = 'v11',|-   lease = '11s',|+   version = 'v12',|+   lease = '12s',",
        table.concat(canary.difference, "|")
      )
      assert.same({ 8, 2 }, { count_with_lease(fleet, 11), count_with_lease(fleet, 12) })
      local newer, older = unpack(json(target, "versions").versions)
      assert.same({ 2, 8, "v12" }, { newer.engines, older.engines, newer.version })

      assert.equal(2, push(target, lease(12)).stable)
      assert.equal(10, count_with_lease(fleet, 12))
      local newcomer = engines.connect(target, nil, { policy = "fleet" })
      assert.equal(12000, assert(newcomer:acquire("door", { wait = "20s" })):lease_ms())

      assert.equal(1, json(target, "rollback").stable)
      assert.same({ 10, 30 }, { count_with_lease(fleet, 11), lease_s(bystander) })
      assert.equal(0, json(target, "rollback").stable)
      assert.equal(10, count_with_lease(fleet, 30))
      assert.equal(2, json(target, "rollback", "2").stable)
    end)
  end

  it("has one winner for each number when pushes race on a quorum", function()
    local target = quorum.start()
    local racers, winners = {}, {}
    for i = 1, 6 do
      racers[i] = support.spawn(argv(target, "push", helpers.file(lease(i))))
    end
    for i, racer in ipairs(racers) do
      local status = racer:wait().status
      assert.is_true(status == 0 or status == 65, racer:stderr())
      winners["v" .. i] = status == 0 or nil
    end
    local kept = {}
    for _, version in ipairs(json(target, "versions").versions) do
      kept[version.version] = true
    end
    assert.same(winners, kept)
  end)

  it("is pushed and read while a server of a quorum is frozen", function()
    local target = quorum.start()
    local fleet = start_fleet(target, 1)
    target.servers[1]:pause()
    assert.equal(1, #push(target, lease(11)).took)
    assert.equal(11, lease_s(fleet[1]))
    target.servers[1]:resume()
  end)
end)

describe("on one server, a pushed policy", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function hold_long(engine, name, options)
    local _, events = engines.hold(engine, name, options)
    support.throughout(110, function()
      return #events == 0
    end)
    return events
  end

  it("needs --yes if it would end locks, and counts only those", function()
    local engine = start_fleet(redis, 1)[1]
    assert(engine:acquire("fixed", { lease = "1m" }))
    assert(engine:acquire("own", { max_hold = "1h" }))
    local events = hold_long(engine, "door")
    local result = run(redis, "push", helpers.file(LIMITED))
    assert.equal(1, result.status)
    helpers.assert_contains(result.stdout, "would end 1 held lock.", "would lose 1")
    helpers.assert_contains(result.stderr, "--yes")
    assert.equal(0, redis:call("EXISTS", KEY))
    assert.equal(1, push(redis, LIMITED, "--yes").would_end)
    engines.await_event(engine, events, "at_risk max_hold")
    json(redis, "rollback")
    engines.await_event(engine, events, "recovered")
    local history = support.run { support.paths.leasedog, "history", "--url", redis.url }
    assert.matches("pushed[^\n]*version 1\n.*rolled_back[^\n]*the default policy", history.stdout)
  end)

  it("asks on a terminal, and does not overwrite a push that came meanwhile", function()
    local engine = start_fleet(redis, 1)[1]
    hold_long(engine, "door")
    local screen = terminal.open(argv(redis, "push", helpers.file(LIMITED)))
    screen:expect "Go ahead%?"
    push(redis, lease(11))
    screen:type "y"
    screen:press "Enter"
    screen:expect "somebody else has changed.*%[exit 65%]"
    assert.equal(11, lease_s(engine))
  end)

  it("is pushed from the console, which asks too", function()
    local engine = start_fleet(redis, 1)[1]
    hold_long(engine, "door")
    local screen = terminal.open { support.paths.leasedog, "console", "--url", redis.url }
    screen:expect "Type `help`"
    screen:enter("policy push " .. helpers.file(LIMITED))
    screen:expect "Go ahead%?"
    screen:type "n"
    screen:press "Enter"
    screen:expect "nothing has changed"
    screen:enter("policy push " .. helpers.file(LIMITED))
    screen:expect "Go ahead%?.*Go ahead%?"
    screen:type "y"
    screen:press "Enter"
    screen:expect "Pushed. 1 took it"
    screen:enter "policy versions"
    screen:expect "in force"
    screen:enter "policy rollback --json"
    screen:expect '"is_made":true'
  end)

  for what, source in pairs {
    broken = "return { lease = ",
    failing = "return { lease = function(l) return l.hour end }",
    oversized = "return {}" .. (" "):rep(256 * 1024),
  } do
    it("is refused if it is " .. what, function()
      assert.equal(78, run(redis, "push", helpers.file(source)).status)
      assert.same({}, redis:call("KEYS", "pushed_policy*"))
    end)
  end

  it("is the same version when it is saved again as Windows does", function()
    start_fleet(redis, 1)
    local function as_windows(source)
      return "\239\187\191" .. source:gsub("\n", "\r\n")
    end
    push(redis, lease(11), "--canary", "*")
    assert.equal(1, push(redis, as_windows(lease(11))).stable)
    assert.equal(4, #push(redis, as_windows(lease(12))).difference)
  end)

  it("refuses mistakes in the command line", function()
    for _, words in ipairs {
      { "push" },
      { "push", "game", "--canary", "0%" },
      { "push", "game", "--canary", "100" },
      { "push", "game", "--canary=" },
      { "push", "game", "--name", "a b" },
      { "rollback" },
      { "rollback", "7" },
      { "rollback", "x" },
      { "versions", "--yes" },
    } do
      assert.equal(64, run(redis, unpack(words)).status, table.concat(words, " "))
    end
  end)

  it("goes to the hosts of a canary only, which a rollback ends", function()
    local engine = start_fleet(redis, 1)[1]
    local host = support.run({ "uname", "-n" }).stdout:gsub("\n", "")
    local refused = run(redis, "push", helpers.file(lease(11)), "--yes", "--canary", "not-" .. host)
    assert.equal(64, refused.status)
    helpers.assert_contains(refused.stderr, "fits none", "such as " .. host)
    assert.equal(64, run(redis, "push", "game", "--canary", "10%", "--name", "other").status)
    assert.same({}, redis:call("KEYS", "pushed_policy*"))
    assert.equal(1, #push(redis, lease(11), "--canary", host:sub(1, 1) .. "*").took)
    assert.equal(11, lease_s(engine))
    assert.equal(cjson.null, json(redis, "rollback").canary)
    assert.equal(30, lease_s(engine))
  end)

  it("asks about a canary whose engines may be among those that cannot be heard", function()
    redis:call("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "resetchannels", "+@all")
    local deaf = { url = redis.url:gsub("//", "//deaf:secret@") }
    local result = run(deaf, "push", helpers.file(lease(11)), "--canary", "elsewhere")
    assert.equal(1, result.status)
    helpers.assert_contains(result.stderr, "no engine that answered is in the canary")
    assert.equal(1, push(deaf, lease(11), "--canary", "elsewhere", "--yes").canary.number)

    local engine = start_fleet(redis, 1)[1]
    assert.equal(30000, assert(engine:acquire "door"):lease_ms())
  end)

  it("goes from the console to the name that the console follows, as from the shell", function()
    local operator = require "support.operator"
    local result = operator.script(redis, "policy push game --json", "--policy", "fleet:zones")
    assert.equal("zones", cjson.decode(result.stdout:match "{.*}").name)
  end)

  it("names the engines that refuse it, which keep the last good one", function()
    local engine = start_fleet(redis, 1)[1]
    push(redis, lease(11))
    -- A check always draws the same numbers, and an engine draws others.
    local printer = helpers.file "print(math.random(1e9)) return {}"
    local draw = helpers.run_json("check", printer).notes[1]
    local source = ("assert(math.random(1e9) == %s, '\\27[2J') return {}"):format(draw:match "%d+")
    assert.equal(1, run(redis, "push", helpers.file(source)).status)
    local result = run(redis, "push", helpers.file(source), "--yes")
    assert.equal(65, result.status)
    helpers.assert_contains(result.stdout, "1 refused it", "refused it: fleet:default#2:1:")
    assert.is_nil(result.stdout:find "\27")
    assert.equal(11, lease_s(engine))
  end)

  it("names an engine that does not answer, which takes it later", function()
    local holder = require("support.cli").hold(redis, { "--policy", "fleet", "door" })
    support.wait_until(function()
      return json(redis, "versions").on_default == 1
    end, "the holder to listen")
    holder:pause()
    local pushed = push(redis, lease(600))
    assert.equal(holder.pid, pushed.silent[1].pid)
    holder:resume()
    support.wait_until(function()
      return redis:call("PTTL", "door") > 30000
    end, "the longer lease")
  end)

  it("stays in force when Redis forgets it, or falls back to an older one", function()
    local engine = start_fleet(redis, 1)[1]
    push(redis, lease(11))
    local snapshot = redis:call("DUMP", KEY)
    push(redis, lease(12))
    for _, forget in ipairs { { "RESTORE", KEY, 0, snapshot, "REPLACE" }, { "DEL", KEY } } do
      redis:call(unpack(forget))
      local read_count = redis:calls "hmget"
      assert(engine:reload_policy())
      support.wait_until(function()
        return redis:calls "hmget" > read_count
      end, "a look")
      assert.equal(1, json(redis, "versions").on_forgotten)
      assert.equal(12, lease_s(engine))
    end
    assert.equal(3, push(redis, lease(13)).stable)
    assert.equal(13, lease_s(engine))
  end)

  it("is fetched after a lost connection, during which it was pushed", function()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, nil, { policy = "fleet" })
    assert(engine:acquire "door"):release { wait = true }
    proxy:refuse()
    proxy:cut()
    push(redis, lease(11))
    proxy:heal()
    support.wait_until(function()
      return lease_s(engine) == 11
    end, "the pushed policy", 9000)
  end)

  it("is taken over a link that is slower than the policy's command_timeout", function()
    push(redis, "return { command_timeout = '50ms' }")
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, nil, { policy = "fleet" })
    support.wait_until(function()
      return json(redis, "versions").versions[1].engines == 1
    end, "the engine to listen")
    proxy:delay(40)
    assert.same({}, push(redis, lease(11)).refused)
    support.wait_until(function()
      return lease_s(engine) == 11
    end, "the pushed policy")
  end)

  it("is awaited before the first grant, even by a try over a slow link", function()
    push(redis, lease(11))
    local proxy = support.start_proxy(redis)
    proxy:delay(30)
    local engine = engines.connect(proxy, nil, { policy = "fleet", wait = 0 })
    assert.equal(11000, assert(engine:acquire("door", { wait = 0 })):lease_ms())
  end)

  it("can be followed and left by a running engine", function()
    push(redis, lease(11), "--name", "zones")
    local engine = engines.connect(redis)
    assert(engine:load_policy "fleet:zones")
    assert.equal(11000, assert(engine:acquire "door"):lease_ms())
    assert(engine:load_policy "game")
    assert.equal(0, push(redis, lease(12), "--name", "zones").engines)
    assert.equal("invalid", select(2, engine:load_policy "fleet:"))
  end)

  it("keeps 20 versions and 1 MB, with the one in force", function()
    start_fleet(redis, 1)
    push(redis, lease(1))
    for seconds = 2, 22 do
      push(redis, lease(seconds), "--canary", "*")
    end
    local versions = json(redis, "versions").versions
    assert.equal(20, #versions)
    assert.same({ 22, 4, 1 }, { versions[1].number, versions[19].number, versions[20].number })
    for seconds = 1, 5 do
      push(redis, lease(seconds) .. (" "):rep(250 * 1024))
    end
    assert.equal(4, #json(redis, "versions").versions)
    assert.equal(64, run(redis, "rollback", "1").status)
    assert.same({}, engines.connect(redis):list())
  end)

  for what, damage in pairs {
    ["of another type"] = { "SET", KEY, "x" },
    ["cut short"] = { "HSET", KEY, "in force", "5 1 1 1 0 900 x", "all", "5 1 1 1 0 900 x" },
  } do
    it("gives way to the default if its record is " .. what, function()
      redis:call(unpack(damage))
      local engine, next_notice = helpers.connect(redis, { policy = "fleet" })
      assert.equal(30000, assert(engine:acquire "door"):lease_ms())
      next_notice "policy_rejected"
      assert.equal(65, run(redis, "push", "game").status)
    end)
  end

  if not support.is_redis_old then
    it("can be read, but not pushed, under the manual's ACL rules", function()
      local rules = support.read_file(support.paths.root .. "/docs/deployment.md")
        .. support.read_file(support.paths.root .. "/docs/policies.md")
      local function user(name, ...)
        local words = {}
        for _, rule in ipairs { ... } do
          for word in rules:match("<!%-%- acl: " .. rule .. " %-%->\n```\n(.-)```"):gmatch "%S+" do
            words[#words + 1] = word
          end
        end
        redis:call("ACL", "SETUSER", name, "on", ">secret", unpack(words))
        return { url = redis.url:gsub("//", "//" .. name .. ":secret@") }
      end
      redis:open_era "app:leasedog:tokens:era"
      local options = { policy = "fleet", prefix = "app:" }
      local follower = user("follower", "smallest", "recommended", "everything", "following")
      push(user("pusher", "smallest", "recommended", "pushing"), lease(11), "--prefix", "app:")
      assert.equal(11000, assert(engines.connect(follower, nil, options):acquire "door"):lease_ms())
      assert.equal(77, run(follower, "push", "game", "--prefix", "app:").status)
      assert.equal(77, run(follower, "rollback", "--prefix", "app:").status)
      assert.equal(1, json(follower, "versions", "--prefix", "app:").stable)

      local blind = engines.connect(user("blind", "smallest"), nil, options)
      local _, outcome, detail = blind:acquire "a"
      assert.equal("denied", outcome)
      helpers.assert_contains(detail, "%R~pushed_policy:")
    end)
  end
end)
