local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("re-entry by owner", function()
  local redis, engine, rival

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    engine, rival = engines.connect(redis, "lease = 900"), engines.connect(redis)
  end)

  local function enter(lease)
    return engines.hold(engine, "door", { owner = "job", lease = lease })
  end

  it("shares one token, and frees the lock at the last release in any order", function()
    local outer, inner = enter(), enter()
    assert.equal(outer:token(), inner:token())
    assert(outer:release { wait = true })
    assert.equal("busy", outcome(rival:try "door"))
    assert(inner:release { wait = true })
    assert(rival:try "door")
  end)

  it("is closed to other owners, to no owner, and to the same owner in another engine", function()
    enter()
    assert.equal("busy", outcome(engine:try("door", { owner = "other" })))
    assert.equal("busy", outcome(engine:try "door"))
    assert.equal("busy", outcome(rival:try("door", { owner = "job" })))
  end)

  it("refuses at once to wait for a lock that the script holds without an owner", function()
    assert(engine:acquire "door")
    assert.equal("invalid", outcome(engine:acquire "door"))
  end)

  it("does not let a short inner lease cut a long outer one", function()
    local outer = enter "1 min"
    local inner, events = enter(100)
    engines.await_event(engine, events, "lost expired")
    assert.same({ true, false }, { outer:is_held(), inner:is_held() })
    support.throughout(200, function()
      return redis:call("PTTL", "door") > 30000
    end, "the outer lease stands")
  end)

  it("extends the key for a long inner lease", function()
    local outer, events = enter(500)
    local inner = enter "1 min"
    engines.await_event(engine, events, "lost expired")
    assert.same({ false, true }, { outer:is_held(), inner:is_held() })
    assert.is_true(redis:call("PTTL", "door") > 30000)
  end)

  it("renews while any hold remains, and not after the last", function()
    local outer, inner = enter(), enter()
    outer:release()
    engines.await_calls(redis, "hexists", 4)
    assert(inner:release { wait = true })
    local renewals = redis:calls "hexists"
    support.sleep(400)
    assert.equal(renewals, redis:calls "hexists")
  end)

  it("tells every hold of a loss", function()
    local _, outer_events = enter()
    local _, inner_events = enter()
    redis:call("DEL", "door")
    engines.await_event(engine, outer_events, "lost deleted")
    engines.await_event(engine, inner_events, "lost deleted")
  end)

  for _, kind in ipairs { "exclusive", "fair", "write", "read", "permit" } do
    it("applies the longest cooldown of an owner's " .. kind .. " holds", function()
      local options = { owner = "job", kind = kind, permits = kind == "permit" and 1 or nil }
      local outer = assert(engine:acquire("door", options))
      local inner = assert(engine:acquire("door", options))
      assert(inner:release { cooldown = "1m", wait = true })
      assert(outer:release { cooldown = 1, wait = true })
      options.kind = kind == "read" and "write" or kind
      support.throughout(1000, function()
        return outcome(rival:try("door", options)) == "busy"
      end, "the name stays taken")
      redis:clear()
    end)
  end

  it("keeps an inner cooldown although the outer lease runs out", function()
    local _, events = enter(300)
    assert(enter(100):release { cooldown = "1m", wait = true })
    engines.await_event(engine, events, "lost expired")
    support.wait_until(function()
      return redis:call("HEXISTS", "door", "ld:cooldown") == 1
    end, "the cooldown")
    redis:clear()
  end)

  it("refuses a write that was asked for together with its owner's read", function()
    local lock = assert(rival:acquire("door", { kind = "write" }))
    local read = engines.start_waiting(engine, "door", { kind = "read", owner = "job" })
    local write =
      engines.start_waiting(engine, "door", { kind = "write", owner = "job", wait = 5000 })
    support.wait_until(function()
      return #redis:call("KEYS", "leasedog_rwlock_*") == 2
    end, "both to wait")
    lock:release() -- a writer lets in the readers that waited for it before the next writer
    assert(read.answer())
    assert.equal("invalid", outcome(write.answer()))
  end)

  for _, kind in ipairs { "exclusive", "read" } do
    it("keeps other locks while one owner makes 50,000 " .. kind .. " requests", function()
      local bystander = engines.hold(engine, "other")
      local blocker = assert(rival:acquire("door", { kind = kind == "read" and "write" or kind }))
      local locks, options = {}, { owner = "job", kind = kind, lease = "1m" }
      for _ = 1, 50000 do
        assert(engine:acquire_async("door", options, function(lock)
          locks[#locks + 1] = assert(lock)
        end))
      end
      blocker:release()
      engines.await(engine, function()
        return #locks == 50000, #locks
      end, "every grant", 60000)
      for _, lock in ipairs(locks) do
        lock:release()
      end
      engines.await_free(redis, "door")
      assert.is_true(bystander:is_held())
    end)
  end

  it("lets in together the requests of one owner that were waiting", function()
    local lock = assert(rival:acquire "door")
    local first = engines.start_waiting(engine, "door", { owner = "job" })
    local second = engines.start_waiting(engine, "door", { owner = "job" })
    engines.await_subscribers(redis, "door", 1)
    lock:release()
    assert.equal(first.answer():token(), second.answer():token())
  end)
end)
