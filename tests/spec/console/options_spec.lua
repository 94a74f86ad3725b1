local cjson = require "cjson"
local cli = require "support.cli"
local operator = require "support.operator"
local support = require "support"

local FOR_CONNECTING = { url = true, policy = true, prefix = true, help = true }

describe("the console, like the shell,", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("knows each option of the operator's commands, in both spellings", function()
    local lines = { "policy push -y --yes --canary 1 --name 1 --json", "policy rollback -y --json" }
    for name in ("list history status why fleet metrics retire top gate doctor"):gmatch "%S+" do
      local help = cli.call(name, "--help")
      assert.equal(0, help.status)
      for short, long in help.stdout:gmatch "\n  ([- ].)[, ] %-%-(%a+)" do
        if not FOR_CONNECTING[long] then
          table.insert(lines, ("%s --%s 1 %s 1"):format(name, long, short))
        end
      end
    end
    assert.is_true(#lines > 20)
    -- The first unknown option is named, and nothing runs.
    local result = operator.script(redis, table.concat(lines, " x --last\n") .. " x --last\n")
    local _, count = result.stderr:gsub('unknown option "%-%-last"', "")
    assert.equal(#lines, count, result.stderr)
  end)

  it("reads short options, and names after two dashes", function()
    cli.hold(redis, { "--", "-x" })
    cli.run(redis, { "job" }, "true")
    for _, line in ipairs { "history -n 2 --json", "history --json -n2" } do
      assert.equal(2, #cjson.decode(operator.script(redis, line).stdout))
    end
    assert.equal("-x\0", operator.script(redis, "list -0").stdout)
    assert.equal("held", cjson.decode(operator.script(redis, "why --json -- -x").stdout).state)
    assert.matches("^took", operator.script(redis, "unlock -f -- -x").stdout)
  end)

  it("takes no option from inside a quoted name", function()
    cli.hold(redis, { "a b" })
    cli.hold(redis, { "a -f b" })
    operator.script(redis, 'unlock "a -f b"')
    assert.equal(2, redis:call("EXISTS", "a b", "a -f b"))
    operator.script(redis, 'unlock "a -f b" --force')
    assert.same({ 1, 0 }, { redis:call("EXISTS", "a b"), redis:call("EXISTS", "a -f b") })
  end)

  it("keeps news of its connections out of a script's JSON", function()
    local quorum = require("support.quorum").start(3)
    quorum.servers[1]:stop()
    local result = operator.script(quorum, "fleet --json")
    assert.same({}, cjson.decode(result.stdout).engines)
    assert.matches("goes on without one of its servers", result.stderr)
  end)

  it("keeps news of its policy out of a script's JSON", function()
    assert.equal(0, operator.run(redis, "policy", "push", "game").status)
    local result = operator.script(redis, "fleet --json\nfleet --json", "--policy", "fleet")
    assert.is_nil(result.stdout:find "policy_loaded", result.stdout)
    assert.matches("policy_loaded fleet:default#1", result.stderr)
  end)

  it("simulates a policy, with all the options", function()
    local words = "policy simulate game --outage 2s+1s --outage 6s+3s --rtt 5ms --hold 20s "
      .. "--wanted 4s --at 02:30 --label x --host h --name door"
    for _, line in ipairs { words, words .. " --json" } do
      local argv = {}
      for word in line:gmatch "%S+" do
        table.insert(argv, word)
      end
      local result = operator.script(redis, line)
      assert.same({ 0, cli.call(unpack(argv)).stdout }, { result.status, result.stdout })
    end
    local result = operator.script(redis, "policy simulate game --rtt 5\npolicy simulate -\nfleet")
    assert.equal(64, result.status)
    assert.matches('%-%-rtt: "5" needs a unit.*name a file', result.stderr)
    assert.is_not.equal("", result.stdout)
  end)

  it("checks several policies, and goes on after a broken one", function()
    local broken = support.write_file(support.temp_dir() .. "/broken.lua", "return {")
    local result = operator.script(redis, ("policy check --json game %s batch"):format(broken))
    assert.equal(78, result.status)
    assert.matches("broken.lua:1", result.stderr)
    local shell = cli.call("policy", "check", "--json", "game", "batch")
    assert.equal(shell.stdout, result.stdout)
  end)
end)
