local support = require "support"
local cleanup = require "support.cleanup"

describe("the test support", function()
  before_each(support.expect_no_descriptor_leak)

  it("runs a child with input and an environment", function()
    local options = { stdin = "in", env = { WORD = "err" } }
    local result = support.run({ "sh", "-c", "cat; echo $WORD >&2; exit 3" }, options)
    assert.same({ status = 3, stdout = "in", stderr = "err\n" }, result)
  end)

  it("stops what a failing test started", function()
    local child, redis
    assert.is_false(pcall(cleanup.scoped, function()
      child, redis = support.spawn_lua("io.read()", { stdin = true }), support.start_redis()
      redis:pause()
      error "the test failed"
    end))
    assert.is_false(support.is_alive(child.pid) or support.is_alive(redis.pid))
  end)

  it("fails a test that leaves a lock key", function()
    assert.error_matches(function()
      cleanup.scoped(function()
        support.start_redis({ expect_clean = true }):call("HSET", "door", "owner", 1)
      end)
    end, "lock keys left in Redis: door")
  end)

  it("restarts Redis empty at the same address", function()
    local redis = support.start_redis { password = "secret" }
    redis:call("SET", "key", "value")
    redis:restart()
    local client = support.connect_redis { port = redis.port, password = "secret" }
    assert.is_false(client:call("GET", "key"))
  end)

  it("shows monitored commands and published messages byte for byte", function()
    local redis, text = support.start_redis { unix = true }, 'a "b"\\x41\0\nab锁'
    local subscriber, commands = redis:subscribe "news", redis:monitor()
    redis:call("publish", "news", text)
    assert.same({ "PUBLISH", "news", text }, { unpack(commands()[1]) })
    assert.same({ "message", "news", text }, subscriber:receive())
  end)

  it("steps the wall clock of Redis and of a child", function()
    local clock = support.new_wall_clock()
    local redis = support.start_redis { env = clock.env }
    clock:step(3600)
    assert.near(os.time() + 3600, tonumber(redis:call("TIME")[1]), 60)
    assert.near(os.time() + 3600, tonumber(support.run_lua("print(os.time())", clock).stdout), 60)
  end)

  describe("proxy", function()
    local redis, proxy, client

    before_each(function()
      redis = support.start_redis()
      proxy = support.start_proxy(redis)
      client = support.connect_redis(proxy)
    end)

    local function await_key()
      support.wait_until(function()
        return redis:call("GET", "key")
      end)
    end

    it("lands a held-back request after its connection has closed", function()
      proxy:black_hole "requests"
      client:send("SET", "key", 1)
      assert.same({ nil, "timeout" }, { client:receive(50) })
      client:close()
      assert.is_false(redis:call("GET", "key"))
      proxy:heal()
      await_key()
    end)

    it("drops the reply to a chosen request", function()
      proxy:on_request { match = "key", drop = "replies" }
      assert.equal("PONG", client:call "PING")
      client:send("SET", "key", 1)
      await_key()
      assert.same({ nil, "timeout" }, { client:receive(50) })
      assert.equal(1, proxy:hits())
    end)

    it("delays, answers and cuts", function()
      local started_ms = support.now_ms()
      proxy:delay(50)
      client:call "PING"
      assert.is_true(support.now_ms() - started_ms >= 95)
      proxy:on_request { answer = "-BUSY\r\n" }
      assert.same({ nil, "BUSY" }, { client:try "PING" })
      proxy:cut()
      assert.same({ nil, "closed" }, { client:receive() })
    end)
  end)
end)
