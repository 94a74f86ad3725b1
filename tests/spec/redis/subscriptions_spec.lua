local support = require "support"
local engines = require "support.engines"

describe("subscriptions", function()
  local redis, holder

  before_each(function()
    redis = support.start_redis()
    holder = engines.connect(redis)
  end)

  it("bear waits that are started and cancelled in quick succession", function()
    local door = assert(holder:acquire("door", { lease = "1h" }))
    local engine = engines.connect(redis, engines.NO_POLLING)
    for i = 1, 200 do
      assert.is_nil(engine:acquire("door", { wait = i % 4 }))
    end
    local waiter = engines.start_waiting(engine, "door")
    engines.await_subscribers(redis, "door", 1)
    assert(door:release())
    assert(waiter.answer())
  end)

  it("are all made again after the subscriber is killed", function()
    local count = 5000
    local doors = engines.hold_many(holder, "door", count, { lease = "1h" })
    local engine, granted_count = engines.connect(redis, engines.NO_POLLING), 0
    for i = 1, count do
      engine:acquire_async("door" .. i, function(lock)
        granted_count = granted_count + (lock and 1 or 0)
      end)
    end
    for _ = 1, 2 do
      support.wait_until(function()
        return redis:info "pubsub_channels" >= count
      end, "every subscription")
      redis:call("CLIENT", "KILL", "TYPE", "pubsub")
    end
    for _, door in ipairs(doors) do
      door:release()
    end
    engines.await(engine, function()
      return granted_count == count, granted_count
    end, "every waiter")
  end)

  it("are not needed: a waiter polls if no message ever comes", function()
    local proxy = support.start_proxy(redis)
    local door = assert(holder:acquire("door", { lease = "1h" }))
    local engine = engines.connect(proxy, "retry_interval = 100")
    proxy:on_request { match = "SUBSCRIBE", drop = "replies", times = 1000 }
    local waiter = engines.start_waiting(engine, "door")
    engines.await_subscribers(redis, "door", 1)
    assert(door:release())
    assert(waiter.answer())
  end)
end)
