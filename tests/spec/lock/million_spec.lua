local support = require "support"

local TIMEOUT_MS = 280000

describe("a million locks", function()
  it("are held by one engine, renewed, and released at its close", function()
    local redis = support.start_redis { unix = true }
    local program, policy = support.paths.program "lock_host", "return { lease = '1h' }"
    local host = support.spawn({ program, redis.url, "million", policy }, { stdin = true })
    assert.equal("1000000", host:expect("(%d+) held", "stdout", TIMEOUT_MS))
    assert.equal(1000000 + 1, redis:key_count())
    assert.is_true(redis:call("PTTL", "seat:999999") > 3600000)
    host:write "\n"
    host:succeed(TIMEOUT_MS)
    assert.same({}, redis:lock_keys())
  end)
end)
