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

  it("lets in together the requests of one owner that were waiting", function()
    local lock = assert(rival:acquire "door")
    local first = engines.start_waiting(engine, "door", { owner = "job" })
    local second = engines.start_waiting(engine, "door", { owner = "job" })
    engines.await_subscribers(redis, "door", 1)
    lock:release()
    assert.equal(first.answer():token(), second.answer():token())
  end)
end)
