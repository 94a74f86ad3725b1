local helpers = require "spec.policy.helpers"
local support = require "support"

describe("held locks", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  -- Returns a function that waits for `count` more renewals of `name`, and gives their times.
  local function watch_renewals(name)
    local take_commands = redis:monitor()
    return function(count, timeout_ms)
      local times = {}
      take_commands()
      support.wait_until(function()
        for _, command in ipairs(take_commands()) do
          local is_renewal = command[1] == "PEXPIRE" and command[2] == name
          times[#times + 1] = is_renewal and command.at_ms or nil
        end
        return #times >= count
      end, count .. " renewals", timeout_ms)
      return times
    end
  end

  it("change their cadence both ways when the file is edited, and stay held", function()
    local slow, fast = 'return { lease = "10m" }', 'return { lease = "10s", renew_ratio = 0.01 }'
    local path = helpers.file(fast)
    local engine, next_notice = helpers.connect(redis, { policy = path })
    local lock = assert(engine:acquire "door")
    local await_renewals = watch_renewals "door"
    await_renewals(5)

    support.write_file(path, slow)
    next_notice "policy_loaded"
    support.wait_until(function()
      return lock:lease_ms() == 600000
    end, "the longer lease")
    local take_commands = redis:monitor_locks()
    support.throughout(1000, function()
      return lock:is_held()
    end)
    -- One more renewal may follow a change; the old cadence would have made ten.
    local renewal_count = 0
    for _, command in ipairs(take_commands()) do
      renewal_count = renewal_count + (command[1] == "PEXPIRE" and 1 or 0)
    end
    assert.is_true(renewal_count <= 1)

    support.write_file(path, fast)
    await_renewals(5)
    assert.equal(10000, lock:lease_ms())
    assert.is_true(redis:call("PTTL", "door") > 500000, "a renewal shortened the TTL")
    assert.is_true(lock:release { wait = "10s" })
  end)

  for field, reason in pairs { max_hold = "max_hold", stall_limit = "stalled" } do
    it("end at the " .. field .. " of their rule, while others go on", function()
      local source =
        "return { lease = '2s', renew_ratio = 0.1, rules = { { match = 'job:*', %s = 100 } } }"
      local engine = helpers.connect(redis, { policy_source = source:format(field) })
      local lost_reason
      local other = assert(engine:acquire "other")
      engine:progress()
      assert(engine:acquire("job:1", {
        on_lost = function(_, why)
          lost_reason = why
        end,
      }))
      support.wait_until(function()
        engine:dispatch()
        return lost_reason
      end)
      assert.same({ reason, true }, { lost_reason, other:is_held() })
    end)
  end

  it("get the same error from a policy that tries to lock, free or taken", function()
    local source = "return { lease = function() return require('leasedog'):acquire 'inner' end }"
    local function fault_of_acquire(name)
      local engine, next_notice = helpers.connect(redis, { policy_source = source })
      assert(engine:acquire(name)):release { wait = "10s" }
      return next_notice "policy_fault"
    end
    local when_free = fault_of_acquire "outer"
    redis:call("SET", "inner", "taken", "PX", 60000)
    assert.equal(when_free, fault_of_acquire "outer")
    helpers.assert_contains(when_free, "cannot take, release or wait for a lock", "callback")
  end)

  it("all survive a policy that fails for each of 100,000", function()
    local count, locks, granted_count = 100000, {}, 0
    local engine, next_notice, log =
      helpers.connect(redis, { policy_source = "return { lease = '2m' }" })
    local function on_grant(lock)
      granted_count = granted_count + (lock and 1 or 0)
    end
    for index = 1, count do
      locks[index] = assert(engine:acquire_async("lock:" .. index, on_grant))
    end
    engine:run()
    assert.equal(count, granted_count)

    local renewals_before = redis:calls "pexpire"
    assert(engine:load_policy_source [[return {
      lease = function() while true do end end,
      renew_ratio = function() return 0 / 0 end,
      max_hold = function() error "broken" end,
    }]])
    next_notice "policy_fault"
    support.wait_until(function()
      return redis:calls "pexpire" >= renewals_before + count
    end, "every lock's renewal", 60000)
    engine:dispatch()
    for _, lock in ipairs(locks) do
      if not lock:is_held() or lock:lease_ms() ~= 120000 then
        error(lock:name() .. " is " .. lock:state())
      end
    end
    assert.equal(3, #log.policy_fault)
  end)
end)
