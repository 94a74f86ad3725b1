local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("an acquire whose answer is late or missing", function()
  local redis, proxy, engine

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    proxy = support.start_proxy(redis)
    engine = engines.connect(proxy, "lease = 60000, command_timeout = 500")
    redis:ignore_era_checks()
    engines.warm_up(engine)
  end)

  local function await_grant_in_redis()
    return support.wait_until(function()
      return redis:call("HVALS", "door")[1]
    end, "the grant in Redis")
  end

  it("is released if it was cancelled meanwhile", function()
    proxy:black_hole "replies"
    local waiter = engines.start_waiting(engine, "door")
    await_grant_in_redis()
    waiter.pending:cancel()
    assert.equal("cancelled", outcome(waiter.answer()))
    proxy:heal()
    engines.await_free(redis, "door")
  end)

  it("is released if it timed out meanwhile, though its reply never comes", function()
    proxy:on_request { match = "door", drop = "replies" }
    assert.equal("unavailable", outcome(engine:acquire("door", { wait = 300 })))
    engines.await_free(redis, "door")
    assert.equal(2, redis:calls "hset")
  end)

  it("blocks the name for one lease at most if it lands after its own release", function()
    assert(engine:set_policy("lease", 500))
    proxy:on_request { match = "door", delay = "requests", ms = 60000 }
    assert.equal("unavailable", outcome(engine:try "door"))
    engines.await_calls(redis, "hdel", 1)
    proxy:heal()
    support.wait_until(function()
      return redis:calls "hset" == 2
    end, "the late grant")
    engines.await_free(redis, "door")
    assert.equal(2, redis:calls "pexpire")
  end)

  for _, action in ipairs { "drop", "cut" } do
    it("is resent after a " .. action .. ", and finds its own grant and token", function()
      proxy:on_request { match = "door", [action] = "replies" }
      local waiter = engines.start_waiting(engine, "door")
      local value = await_grant_in_redis()
      assert.equal(value, "t" .. waiter.answer():token())
      assert.equal(2, redis:calls "hset")
    end)
  end

  it("is not reported as a grant once its lease is over", function()
    assert(engine:set_policy("command_timeout", "10s"))
    proxy:on_request { match = "door", delay = "replies", ms = 300 }
    assert.equal("unavailable", outcome(engine:try("door", { lease = 100 })))
  end)

  it("ends at its deadline as unavailable while Redis is stopped", function()
    assert(engine:set_policy("command_timeout", "1 min"))
    redis:pause()
    local started_ms = support.now_ms()
    assert.equal("unavailable", outcome(engine:acquire("door", { wait = 200 })))
    assert.is_true(support.now_ms() - started_ms < 10000)
    redis:resume()
    engines.await_free(redis, "door")
  end)

  it("outlasts an outage if it may wait for ever", function()
    redis:stop()
    assert.equal("unavailable", outcome(engine:try "door"))
    local waiter = engines.start_waiting(engine, "door")
    redis:restart()
    assert.is_true(waiter.answer():is_held())
  end)
end)
