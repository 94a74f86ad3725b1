local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("releasing a lock", function()
  local redis, proxy, engine

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    proxy = support.start_proxy(redis)
    engine = engines.connect(proxy, "lease = 60000, command_timeout = 300")
    engines.warm_up(engine)
  end)

  for _, action in ipairs { "drop", "cut" } do
    for _, direction in ipairs { "requests", "replies" } do
      it(("succeeds in spite of a %s in %s"):format(action, direction), function()
        local first = assert(engine:acquire "door")
        proxy:on_request { match = "door", [action] = direction }
        assert.equal("ok", outcome(first:release { wait = "20s" }))
        assert.equal(1, proxy:hits())
        local second = assert(engine:acquire("door", { wait = "20s" }))
        assert.is_true(second:token_number() > first:token_number())
        assert(second:release { wait = "20s" })
        assert.equal(0, redis:call("EXISTS", "door"))
      end)
    end
  end

  it("does not block while Redis is away, and finishes when it is back", function()
    local lock = assert(engine:acquire "door")
    proxy:refuse()
    proxy:cut()
    assert(lock:release())
    assert.is_false(lock:is_held())
    assert.equal(1, redis:call("EXISTS", "door"))
    proxy:heal()
    engines.await_free(redis, "door")
  end)

  it("leaves the next hold alone when a resent release lands late", function()
    local first = assert(engine:acquire "door")
    proxy:on_request { match = "door", delay = "requests", ms = 60000 }
    assert(first:release { wait = "20s" })
    local second = assert(engine:acquire "door")
    redis:ignore_era_checks()
    proxy:heal()
    support.wait_until(function()
      return redis:calls "hdel" > 0
    end, "the late release")
    assert.equal("ok", outcome(second:release { wait = "20s" }))
  end)

  it("raises no false loss when it meets a renewal, 1,000 times", function()
    local racer, outcomes = engines.connect(redis, "lease = 6000, renew_ratio = 0.05"), {}
    local function note(what)
      outcomes[what] = (outcomes[what] or 0) + 1
    end
    for i = 1, 1000 do
      racer:spawn(function()
        local lock, events = engines.hold(racer, "seat:" .. i)
        racer:sleep(math.max(0, lock:lease_left_ms() + 62 - 5700 + i % 7 - 4))
        note(outcome(lock:release { wait = true }))
        racer:sleep(20)
        note(#events .. " events")
      end)
    end
    racer:run()
    assert.same({ ok = 1000, ["0 events"] = 1000 }, outcomes)
    assert.is_true(redis:calls "hexists" > 0)
  end)

  it("answers lost for an expired lease, and leaves the new holder alone", function()
    local unclaimed = assert(engine:acquire("window", { lease = 100 }))
    local stale = assert(engine:acquire("door", { lease = 100 }))
    local fresh = assert(engines.connect(redis):acquire "door")
    for _, lock in ipairs { unclaimed, stale } do
      local _, answer, detail = lock:release { wait = true }
      assert.equal("lost", answer)
      assert.matches("%a", detail)
    end
    assert.equal("ok", outcome(fresh:release { wait = true }))
  end)

  it("answers lost if the key went unnoticed, and not_held the second time", function()
    local lock = assert(engine:acquire "door")
    redis:call("SET", "door", "data")
    assert.equal("lost", outcome(lock:release { wait = true }))
    assert.equal("not_held", outcome(lock:release { wait = true }))
    assert.equal("data", redis:call("GET", "door"))
  end)

  it("refuses one task's stale release of a name that another task now holds", function()
    local stale, answers = assert(engine:acquire("door", { lease = 100 })), {}
    engine:spawn(function()
      local fresh = assert(engine:acquire "door")
      answers.stale = outcome(stale:release { wait = true })
      answers.fresh = outcome(fresh:release { wait = true })
    end)
    engine:run()
    assert.same({ stale = "lost", fresh = "ok" }, answers)
  end)

  it("keeps the name taken through a cooldown", function()
    assert(engine:acquire("door"):release { wait = true, cooldown = "1 min" })
    assert.equal("busy", outcome(engine:try "door"))
    assert.near(45000, redis:call("PTTL", "door"), 15000)
    redis:call("DEL", "door")
  end)
end)
