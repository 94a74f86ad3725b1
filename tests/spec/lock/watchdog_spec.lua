local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("the watchdog", function()
  local redis, rival

  before_each(function()
    redis = support.start_redis { expect_clean = true, args = { "--busy-reply-threshold", 10 } }
    rival = engines.connect(redis, engines.NO_POLLING)
  end)

  it("keeps the lock of a script that blocks for five leases", function()
    local engine = engines.connect(redis, "lease = 600")
    local lock, events = engines.hold(engine, "door")
    support.throughout(3000, function()
      return outcome(rival:try "door") == "busy"
    end, "the rival is refused")
    engine:dispatch()
    assert.is_true(lock:is_held())
    assert.not_matches("lost", table.concat(events))
  end)

  it("never renews a fixed lease, and ends it before Redis does", function()
    local engine = engines.connect(redis, "lease = 100")
    redis:ignore_era_checks()
    local lock, events = engines.hold(engine, "door", { lease = 400 })
    engines.await_free(redis, "door")
    assert.is_false(lock:is_held())
    engines.await_event(engine, events, "lost expired")
    assert.equal(1, redis:calls "pexpire")
  end)

  it("goes on after one renewal fails", function()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, "lease = 1500")
    local lock, events = engines.hold(engine, "door")
    proxy:on_request { match = "door", drop = "requests" }
    engines.await_event(engine, events, "recovered")
    assert.same({ "at_risk unreachable", "recovered" }, { events[1], events[2] })
    engines.await_renewals(redis, "door", 3)
    assert.is_true(lock:is_held())
  end)

  it("goes on after a slow script has made Redis answer BUSY", function()
    local engine = engines.connect(redis, "lease = 3000, renew_ratio = 0.1")
    local lock, events = engines.hold(engine, "door")
    redis:client():send("EVAL", "while true do end", 0)
    engines.await_event(engine, events, "at_risk unreachable")
    support.wait_until(function()
      return redis:try("SCRIPT", "KILL")
    end, "the script to be killed")
    engines.await_event(engine, events, "recovered")
    assert.is_true(lock:is_held())
  end)

  it("goes on after SCRIPT FLUSH and CLIENT KILL", function()
    local lock = engines.hold(engines.connect(redis, "lease = 1500, renew_ratio = 0.1"), "door")
    redis:call("SCRIPT", "FLUSH")
    engines.await_renewals(redis, "door", 2)
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    engines.await_renewals(redis, "door", 2)
    assert.is_true(lock:is_held())
  end)

  it("never shortens a TTL when the policy's lease shrinks", function()
    local engine = engines.connect(redis, "lease = 60000")
    engines.hold(engine, "door")
    assert(engine:set_policy("lease", 500))
    engines.await_calls(redis, "hexists", 1)
    assert.is_true(redis:call("PTTL", "door") > 30000)
  end)

  it("renews at the cadence of an edited policy file", function()
    local path = support.temp_file("policy.lua", "return { lease = '1h' }")
    local lock = engines.hold(engines.connect(redis, nil, { policy = path }), "door")
    local commands, renewals = redis:monitor_locks(), {}
    local function count_renewals()
      for _, command in ipairs(commands()) do
        renewals[#renewals + 1] = command[1] == "PEXPIRE" and command[4] == "GT" and command or nil
      end
      return #renewals
    end
    support.sleep(300)
    assert.equal(0, count_renewals())
    support.write_file(path, "return { lease = '2s', renew_ratio = 0.1 }")
    support.wait_until(function()
      return count_renewals() >= 5
    end, "renewals under the edited policy")
    assert.equal("2000", renewals[5][3])
    assert.is_true(renewals[5].at_ms - renewals[1].at_ms > 400)
    assert.is_true(lock:is_held())
  end)

  it("releases the lock of a task that fails", function()
    local engine = engines.connect(redis)
    engine:spawn(function()
      assert(engine:acquire "door")
      error "the task failed"
    end)
    assert.error_matches(function()
      engine:run()
    end, "the task failed")
    engines.await_free(redis, "door")
  end)

  for reason, limit in pairs { max_hold = "max_hold = 300", stalled = "stall_limit = 300" } do
    it("stops at " .. limit .. ", and says why", function()
      local engine = engines.connect(redis, "lease = 600, " .. limit)
      engine:progress()
      local lock, events = engines.hold(engine, "door")
      assert(rival:acquire("door", { wait = "20s" }))
      assert.is_false(lock:is_held())
      engines.await_event(engine, events, "lost " .. reason)
    end)
  end

  it("keeps 10,000 locks while some are released and one key is overwritten", function()
    local engine, losses = engines.connect(redis, "lease = 4000, renew_ratio = 0.15"), {}
    local options = {}
    function options.on_lost(lock, reason)
      table.insert(losses, lock:name() .. " " .. reason)
    end
    local locks = engines.hold_many(engine, "seat:", 10000, options)
    redis:call("EVAL", "redis.call('DEL', KEYS[1]) redis.call('RPUSH', KEYS[1], 1)", 1, "seat:5001")
    local calls_before, checks_before = redis:calls "evalsha", redis:calls "hexists"
    for i = 10, #locks, 10 do
      locks[i]:release()
      engine:sleep(i % 100 == 0 and 10 or 0)
    end
    engines.await_calls(redis, "hexists", 18000)
    engine:dispatch(math.huge)
    assert.same({ "seat:5001 taken" }, losses)
    local rows_per_call = (redis:calls "hexists" - checks_before)
      / (redis:calls "evalsha" - calls_before)
    assert.is_true(rows_per_call > 8 and rows_per_call <= 128, rows_per_call)
    assert.same({ "1" }, redis:call("LRANGE", "seat:5001", 0, -1))
    assert.equal(-1, redis:call("PTTL", "seat:5001"))
    redis:call("DEL", "seat:5001")
  end)
end)
