local engines = require "support.engines"
local fixture = require "spec.lua.fixture"
local leasedog = require "leasedog"
local support = require "support"

local outcome, raised = fixture.outcome, fixture.raised

describe("arguments from Lua", function()
  local redis, engine

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    engine = engines.connect(redis)
  end)

  it("raise at the caller's line for an unknown option, with a suggestion", function()
    local suggestions = { wiat = "wait", onLost = "on_lost", ttl = "lease", lease_ms = "lease" }
    for typed, meant in pairs(suggestions) do
      local message = raised(function()
        engine:acquire("door", { [typed] = 1 })
      end)
      assert.matches("arguments_spec.lua:%d+: leasedog: unknown option", message)
      assert.matches('did you mean "' .. meant .. '"', message)
    end
    assert.matches("the options are .*url", raised(leasedog.connect, { colour = 1 }))
  end)

  it("say where a misplaced setting goes", function()
    assert.matches("part of the url", raised(leasedog.connect, { url = redis.url, port = 1 }))
    assert.matches("part of the url", raised(leasedog.connect, { url = redis.url, host = "db" }))
    assert.matches("part of the policy", raised(leasedog.connect, { url = redis.url, lease = 500 }))
    assert.matches("then the options", raised(engine.acquire, engine, { "door", wait = 5 }))
  end)

  it("raise for a wrong type, or a dot in place of a colon", function()
    assert.matches("name must be a string, not nil", raised(engine.acquire, engine))
    assert.matches("must be a string, not number", raised(engine.acquire, engine, { "a", 2 }))
    assert.matches("must be a string, not nil", raised(engine.acquire, engine, { "a", nil, "c" }))
    assert.matches("options must be a table", raised(engine.acquire, engine, "door", 5))
    assert.matches("must be a function", raised(engine.try, engine, "door", { on_lost = "kick" }))
    assert.matches("arguments_spec.lua:%d+: .*must be a string", raised(function()
      engine:with_lock(7, print)
    end))
    assert.matches("with a colon", raised(engine.acquire, "door"))
    assert.matches("with a colon", raised(assert(engine:acquire "door").release))
    assert.matches("unknown format", raised(engine.metrics, engine, "xml"))
    assert.matches("NaN", raised(engine.sleep, engine, 0 / 0))
    assert.matches("max_events", raised(engine.dispatch, engine, -1))
  end)

  it("give invalid for a bad value, before any write", function()
    local read_commands = redis:monitor_locks()
    local bad = {
      lease = { 0, -1, 0 / 0, 99, 31 * 86400 * 1000, 1e300, math.huge, "soon", "" },
      wait = { -1, 0 / 0, -math.huge, "later" },
      permits = { 0, -1, 1.5, 0 / 0, 2 ^ 32 + 1 },
      kind = { "exlusive", "read\0" },
      owner = { "a\0b" },
      label = { "a\0b", ("x"):rep(1025) },
    }
    for option, values in pairs(bad) do
      for _, value in ipairs(values) do
        local lock, why, detail = engine:acquire("door", { [option] = value })
        assert.equal("invalid", outcome(lock, why, detail), option .. " = " .. value)
        assert.matches(option, detail)
      end
    end
    for _, name in ipairs { "", ("x"):rep(1025), {} } do
      assert.equal("invalid", outcome(engine:acquire(name)))
    end
    for _, token in ipairs { 0, "0", -1, 0.5, 0 / 0, 2 ^ 53, "1e3", "" } do
      assert.equal("invalid", outcome(engine:force_release("door", { token = token })))
    end
    local bad_forces = { { permits = 0 }, { permits = 2 ^ 32 + 1 }, { permits = 1, token = 1 } }
    for _, options in ipairs(bad_forces) do
      assert.equal("invalid", outcome(engine:force_release("door", options)))
    end
    assert.same({}, read_commands())
  end)

  it("round a fraction up, and take a huge wait as for ever", function()
    assert.equal(60001, assert(engine:acquire("door", { lease = 60000.2 })):lease_ms())
    assert.not_equal("busy", outcome(engines.connect(redis):acquire("door", { wait = 0.2 })))
    for index, wait in ipairs { 2 ^ 53 - 1, 2 ^ 63, 1e300, math.huge, true } do
      local lock = assert(engine:acquire("gate" .. index, { wait = wait }))
      assert.is_true(lock:release { wait = wait })
    end
  end)
end)

describe("leasedog.connect", function()
  it("says why it cannot connect, and leaves nothing open", function()
    local redis = support.start_redis { password = "right" }
    local url = "redis://:wrong-secret@127.0.0.1:" .. redis.port
    support.expect_no_descriptor_leak()
    local engine, why, detail = leasedog.connect(url)
    assert.equal("denied", outcome(engine, why, detail))
    assert.not_matches("wrong%-secret", detail)
    assert.equal("unavailable", outcome(leasedog.connect("unix://" .. redis.dir .. "/nothing")))
    assert.equal("invalid", outcome(leasedog.connect "http://127.0.0.1"))
    assert.equal("invalid", outcome(leasedog.connect(redis.url .. "\0")))
    assert.equal("bad_policy", outcome(leasedog.connect { policy_source = "return {" }))
  end)

  it("gives up on a silent server after `wait`, or does not wait at all", function()
    local redis = support.start_redis()
    redis:pause()
    local _, why, detail = leasedog.connect { url = redis.url, wait = 120 }
    assert.equal("unavailable", why)
    assert.matches("within 120 ms", detail)
    local notices = {}
    local engine = engines.connect(redis, nil, {
      wait = false,
      log = function(notice, message)
        notices[notice] = message
      end,
    })
    redis:resume()
    assert(engine:acquire "door")
    engines.await(engine, function()
      return notices.connected
    end)
  end)

  it("takes credentials that can be replaced", function()
    local redis = support.start_redis { password = "old" }
    local address = { url = "redis://127.0.0.1:" .. redis.port }
    local engine = engines.connect(address, nil, { password = "old" })
    assert.is_true(engine:set_credentials(nil, "new"))
    redis:call("CONFIG", "SET", "requirepass", "new")
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    assert(engine:acquire("door", { wait = "10s" }))
    assert.equal("invalid", outcome(engine:set_credentials(nil, ("x"):rep(5000))))
  end)

  it("authenticates open connections again with new credentials", function()
    local redis = support.start_redis()
    for _, user in ipairs { "old", "new" } do
      redis:call("ACL", "SETUSER", user, "on", ">secret", "~*", "&*", "+@all")
    end
    local engine = engines.connect(redis, nil, { username = "old", password = "secret" })
    assert.is_true(engine:set_credentials("new", "secret"))
    support.wait_until(function()
      local clients = redis:call("CLIENT", "LIST")
      return clients:find "user=new" and not clients:find "user=old", clients
    end)
    assert.equal(0, engine:stats().reconnects_total)
  end)

  it("applies the prefix and the limit on locks", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis, nil, { prefix = "app:", max_locks = 1 })
    assert(engine:acquire "door")
    assert.equal(1, redis:call("EXISTS", "app:door"))
    assert.equal("exhausted", outcome(engine:acquire "gate"))
  end)
end)
