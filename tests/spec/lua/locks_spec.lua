local engines = require "support.engines"
local fixture = require "spec.lua.fixture"
local support = require "support"

local outcome = fixture.outcome

describe("locks from Lua", function()
  local redis, engine, rival

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    engine, rival = engines.connect(redis), engines.connect(redis)
  end)

  it("excludes a rival until the release, and tokens rise", function()
    local lock = assert(engine:acquire "door")
    assert.same({ true, "held", "door" }, { lock:is_held(), lock:state(), lock:name() })
    assert.equal("busy", outcome(rival:try "door"))
    assert.equal("timeout", outcome(rival:acquire("door", { wait = "30ms" })))
    assert.is_true(lock:release())
    assert.is_false(lock:is_held())
    assert.is_true(assert(rival:acquire "door"):token_number() > lock:token_number())
    assert.equal("not_held", outcome(lock:release()))
  end)

  it("gives every digit of the token, also after the release", function()
    local lock = assert(engine:acquire "door")
    assert.equal("t" .. lock:token(), redis:call("HVALS", "door")[1])
    lock:release()
    assert.equal(lock:token_number(), tonumber(lock:token()))
  end)

  it("takes any bytes as a name", function()
    local name = "a b\0{c}\n锁"
    assert.equal(name, assert(engine:acquire(name)):name())
    assert.equal(1, redis:call("EXISTS", name))
    assert.equal(name, engine:inspect(name).name)
  end)

  it("reports the lease", function()
    local lock = assert(engine:acquire("door", { lease = "1 min" }))
    assert.equal(60000, lock:lease_ms())
    assert.is_true(lock:lease_left_ms() > 30000 and lock:lease_left_ms() < 60000)
    lock:release()
    assert.same({ 0, 0 }, { lock:lease_ms(), lock:lease_left_ms() })
  end)

  it("returns Redis's answer to a release that waits", function()
    assert.is_true(assert(engine:acquire "door"):release { wait = true })
    assert.equal(0, redis:call("EXISTS", "door"))
    local lock = assert(engine:acquire "door")
    redis:call("DEL", "door")
    assert.equal("lost", outcome(lock:release { wait = "10s" }))
  end)

  it("bounds the wait for that answer, and releases later", function()
    local lock = assert(engine:acquire "door")
    redis:pause()
    assert.equal("unavailable", outcome(lock:release { wait = 30 }))
    redis:resume()
    engines.await_free(redis, "door")
  end)

  it("keeps the name taken during a cooldown, and the lock after a bad one", function()
    local lock = assert(engine:acquire "job")
    assert.equal("invalid", outcome(lock:release { cooldown = "900h" }))
    assert.is_true(lock:is_held())
    assert.is_true(lock:release { cooldown = "1m", wait = true })
    assert.equal("busy", outcome(rival:try "job"))
    redis:call("DEL", "job")
  end)

  it("refuses at once to wait for itself", function()
    local lock = assert(engine:acquire "door")
    assert.equal("invalid", outcome(engine:acquire "door"))
    assert.equal("invalid", outcome(engine:acquire("door", { owner = "me" })))
    assert.equal("invalid", outcome(engine:acquire { "gate", "door" }))
    assert.equal("invalid", outcome(engine:wait_for_release "door"))
    assert.equal("busy", outcome(engine:try "door"))
    lock:release()
    assert(engine:acquire "door")
  end)

  it("waits again for a name whose lease has run out", function()
    local lock = assert(engine:acquire("door", { lease = 100 }))
    support.wait_until(function()
      return not lock:is_held()
    end)
    assert.equal("lost", lock:state())
    assert(engine:acquire "door")
    assert.equal("lost", outcome(lock:release()))
  end)

  it("knows why it was lost, even if it is released before any dispatch", function()
    local lock = assert(engine:acquire("door", { lease = 100 }))
    support.wait_until(function()
      return not lock:is_held()
    end)
    assert.equal("lost", outcome(lock:release()))
    assert.equal("expired", lock:reason())
  end)

  it("re-enters by owner", function()
    local outer = assert(engine:acquire("door", { owner = "me" }))
    local inner = assert(engine:acquire("door", { owner = "me" }))
    assert.equal(outer:token(), inner:token())
    assert.is_true(inner:release { wait = true })
    assert.equal("busy", outcome(rival:try "door"))
    assert.equal("invalid", outcome(engine:acquire "door"))
    assert.equal("invalid", outcome(engine:acquire("door", { owner = "you" })))
    assert.equal("timeout", outcome(engine:acquire("door", { owner = "you", wait = 20 })))
    outer:release()
    assert(rival:acquire "door")
  end)

  describe("with_lock", function()
    it("returns the body's results, with the name free", function()
      local results = { engine:with_lock("door", function(lock)
        return lock:is_held(), nil, 3
      end) }
      assert.same({ true, nil, 3 }, results)
      assert.is_true(engine:with_lock("door", { wait = 0 }, function() end))
    end)

    it("releases on an error, and passes the error on unchanged", function()
      local problem = { code = 7 }
      assert.equal(problem, fixture.raised(engine.with_lock, engine, "door", function()
        error(problem)
      end))
      assert(rival:acquire "door")
    end)

    it("does not run the body without the lock", function()
      assert(rival:acquire "door")
      assert.equal("busy", outcome(engine:with_lock("door", { wait = 0 }, error)))
    end)

    it("says lost if the lease lapsed or the key was deleted meanwhile", function()
      assert.equal("lost", outcome(engine:with_lock("door", { lease = 100 }, function()
        support.sleep(110)
        return "saved"
      end)))
      assert.equal("lost", outcome(engine:with_lock("gate", function()
        redis:call("DEL", "gate")
      end)))
      engines.await_free(redis, "door")
    end)

    it("lets the body release early", function()
      assert.is_true(engine:with_lock("door", function(lock)
        lock:release()
      end))
    end)
  end)

  describe("the callback form", function()
    local answers

    local function record(lock, why)
      table.insert(answers, lock and lock:state() or why)
    end

    before_each(function()
      answers = {}
    end)

    it("answers once, and never inside the call", function()
      local pending = assert(engine:acquire_async("door", record))
      assert.same({ "waiting", false }, { pending:state(), pending:is_held() })
      assert.is_nil(pending:token())
      assert.same({}, answers)
      engine:run()
      assert.same({ "held" }, answers)
      assert.is_true(pending:is_held())
    end)

    it("can be cancelled, or released while it waits", function()
      assert(rival:acquire "door")
      engine:acquire_async("door", record):cancel()
      engine:acquire_async("door", record):release()
      engine:run()
      assert.same({ "cancelled", "cancelled" }, answers)
    end)

    it("does not hand over a lock that was released while its grant was on the way", function()
      local pending = engine:acquire_async("door", record)
      support.wait_until(function()
        return redis:call("EXISTS", "door") == 1
      end)
      pending:release()
      engine:run()
      assert.same({ "cancelled" }, answers)
      engines.await_free(redis, "door")
    end)

    it("runs no more than a dispatch allows, and drops nothing", function()
      for index = 1, 50 do
        engine:acquire_async("door" .. index, record)
      end
      support.wait_until(function()
        local before = #answers
        assert.is_true(engine:dispatch(7) <= 7 and #answers - before <= 7)
        return #answers == 50
      end)
    end)
  end)

  it("tells the holder of risk, recovery and loss", function()
    local proxy, events = support.start_proxy(redis), {}
    local holder = engines.connect(proxy, "lease = '3s'")
    local function on(event)
      return function(lock, reason)
        table.insert(events, { event, lock:state(), reason })
      end
    end
    local options = { on_at_risk = on "risk", on_recovered = on "back", on_lost = on "lost" }
    local lock = assert(holder:acquire("door", options))
    options.on_lost = nil -- the table is the caller's to reuse
    proxy:refuse()
    proxy:cut()
    engines.await(holder, function()
      return #events >= 1
    end)
    proxy:heal()
    engines.await(holder, function()
      return #events >= 2
    end)
    redis:call("DEL", "door")
    engines.await(holder, function()
      return events[#events][1] == "lost"
    end)
    assert.same({ "risk", "at_risk", "unreachable" }, events[1])
    assert.same({ "back", "held" }, events[2])
    assert.same({ "lost", "lost", "deleted" }, events[#events])
    assert.equal("lost", outcome(lock:release()))
  end)

  it("gives the true reason from the first instant of a loss", function()
    local holder, operator = engines.connect(redis), engines.connect(redis)
    for round = 1, 200 do
      local lock = assert(holder:acquire("door" .. round))
      operator:force_release("door" .. round, function() end)
      local reason
      repeat -- No pause, or the instant would be missed. The lease bounds it.
        reason = lock:reason()
      until reason
      assert.equal("forced", reason)
    end
  end)

  it("gives a lock's state and reason, and the link's state, without a dispatch", function()
    local proxy = support.start_proxy(redis)
    local holder = engines.connect(proxy, "lease = '3s'")
    local lock = assert(holder:acquire "door")
    local function await_standing(expected)
      support.wait_until(function()
        local standing = lock:state() .. " " .. tostring(lock:reason())
        return standing == expected, standing
      end, expected)
    end
    assert.is_true(holder:link_state())
    await_standing "held nil"
    proxy:refuse()
    proxy:cut()
    await_standing "at_risk unreachable"
    assert.equal("unavailable", outcome(holder:link_state()))
    redis:call("DEL", "door")
    proxy:heal()
    await_standing "lost deleted"
    assert.is_true(holder:link_state())
    holder:close()
    assert.same({ "lost", "deleted" }, { lock:state(), lock:reason() })
    assert.equal("closed", outcome(holder:link_state()))
  end)

  it("says whether it had to wait for a holder, also after the release", function()
    local first = assert(engine:acquire "door")
    local waiter = engines.start_waiting(rival, "door")
    assert(rival:acquire "gate") -- answered after the first attempt at the door
    first:release()
    local second = assert(waiter.answer())
    second:release()
    assert.same({ false, true }, { first:has_waited(), second:has_waited() })
  end)

  it("is released by the engine after release_after, which can be moved", function()
    local lock, events = engines.hold(engine, "door", { release_after = math.huge })
    assert.equal("invalid", outcome(lock:release_after(0)))
    assert.is_true(lock:release_after "20ms")
    engines.await_free(redis, "door")
    assert.equal("not_held", outcome(lock:release_after "1h"))
    engines.await_event(engine, events, "lost max_hold")
    assert.equal("not_held", outcome(lock:release_after "1h"))
    assert(engine:acquire("gate", { release_after = 20 }))
    engines.await_free(redis, "gate")
    assert.equal("invalid", outcome(engine:acquire("gate", { release_after = 0 })))
    assert.equal("invalid", outcome(assert(engine:acquire "gate"):release_after "1h"))
  end)

  it("ends holds and waits when it closes", function()
    local reason, answer
    local lock = assert(engine:acquire("door", {
      on_lost = function(_, why)
        reason = why
      end,
    }))
    engine:acquire_async("door", function(_, why)
      answer = why
    end)
    engine:close()
    assert.same({ "closed", "closed", false }, { reason, answer, lock:is_held() })
    assert.equal(0, redis:call("EXISTS", "door"))
    assert.equal("lost", outcome(lock:release()))
    for _, method in ipairs { "acquire", "inspect", "list", "load_policy", "wait_for_release" } do
      assert.equal("closed", outcome(engine[method](engine, "door")))
    end
    assert.equal("closed", outcome(engine:sleep(1)))
  end)
end)
