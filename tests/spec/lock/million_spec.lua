local support = require "support"
local engines = require "support.engines"

describe("a million locks", function()
  it("are held by one engine, renewed, and released at its close", function()
    local redis = support.start_redis { unix = true }
    local engine = engines.connect(redis, "lease = '10 min'", { close_timeout = "2 min" })
    local locks = engines.hold_many(engine, "seat:", 1000000)
    assert(engine:set_policy("lease", "20 min"))
    support.wait_until(function()
      return redis:calls "hexists" >= 1000000
    end, "a million renewals", 120000)
    local held = 0
    for _, lock in ipairs(locks) do
      held = held + (lock:is_held() and 1 or 0)
    end
    assert.equal(1000000, held)
    engine:close()
    assert.equal(1, redis:call "DBSIZE")
  end)
end)
