local support = require "support"

describe("the small C examples", function()
  local redis, env
  before_each(function()
    redis = support.start_redis { expect_clean = true }
    env = { LEASEDOG_URL = redis.url }
  end)

  it("take a lock with blocking calls", function()
    local output = support.spawn({ support.paths.example "blocking" }, { env = env }):succeed()
    assert.matches("^holding guild:7 with token %d+\n$", output)
  end)

  it("wait for a lock on a libuv loop, and release it", function()
    redis:call("SET", "report", "someone else's", "PX", 60000)
    local example = support.spawn({ support.paths.example "libuv" }, { env = env })
    support.wait_until(function()
      return redis:call("PUBSUB", "NUMSUB", "redisson_lock__channel:{report}")[2] == 1
    end, "the example to wait")
    redis:call("DEL", "report")
    redis:call("PUBLISH", "redisson_lock__channel:{report}", "0")
    assert.matches("^acquired: .*working with token %d+\nreleased: success\n$", example:succeed())
  end)
end)
