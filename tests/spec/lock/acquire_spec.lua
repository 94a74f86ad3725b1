local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("acquiring an exclusive lock", function()
  local redis, holder, rival

  before_each(function()
    support.expect_no_descriptor_leak()
    redis = support.start_redis { expect_clean = true }
    holder, rival = engines.connect(redis), engines.connect(redis)
  end)

  it("refuses a try as busy until the release", function()
    local lock = assert(holder:try "door")
    assert.equal("busy", outcome(rival:try "door"))
    assert(lock:release { wait = true })
    assert.is_false(lock:is_held())
    assert.is_true(rival:try("door"):is_held())
  end)

  it("ends a timed wait with timeout, and no sooner than asked", function()
    assert(holder:try "door")
    local started_ms = support.now_ms()
    assert.equal("timeout", outcome(rival:acquire("door", { wait = 400 })))
    assert.is_true(support.now_ms() - started_ms >= 399)
  end)

  it("ends a cancelled wait once, and does not take the lock later", function()
    local lock = assert(holder:try "door")
    local waiter = engines.start_waiting(rival, "door")
    engines.await_subscribers(redis, "door", 1)
    waiter.pending:cancel()
    assert.equal("cancelled", outcome(waiter.answer()))
    assert(lock:release { wait = true })
    engines.await_subscribers(redis, "door", 0)
    assert.equal(0, redis:call("EXISTS", "door"))
  end)

  it("keeps one field that names the process, under the default lease of 30 s", function()
    local lock = assert(holder:try "door")
    local field, value, other = unpack(redis:call("HGETALL", "door"))
    assert.matches(":" .. require("luv").os_getpid() .. ":", field)
    assert.equal("t" .. lock:token(), value)
    assert.is_nil(other)
    assert.near(25000, redis:call("PTTL", "door"), 5000)
  end)

  it("announces a release on Redisson's channel, with Redisson's message", function()
    for name, tagged in pairs { door = "{door}", ["shop:{7}"] = "shop:{7}" } do
      local channel = "redisson_lock__channel:" .. tagged
      local subscriber = redis:subscribe(channel)
      holder:try(name):release()
      assert.same({ "message", channel, "0" }, subscriber:receive())
      subscriber:close()
    end
  end)

  it("waits for a Redisson lock or a SET NX lock, and leaves it alone", function()
    redis:call("HSET", "java", "5c1f2a3e-7d4b-4c6a-9e8f-0a1b2c3d4e5f:1", 1)
    redis:call("PEXPIRE", "java", 60000)
    redis:call("SET", "plain", "theirs", "PX", 60000)
    for _, name in ipairs { "java", "plain" } do
      local before = redis:call("DUMP", name)
      assert.equal("busy", outcome(holder:try(name)))
      assert.equal(before, redis:call("DUMP", name))
      redis:call("PEXPIRE", name, 50)
      assert(holder:acquire(name, { wait = "20s" }))
    end
  end)

  it("reports a key without a TTL as a conflict, and does not change it", function()
    for _, write in ipairs { { "SET" }, { "RPUSH" }, { "SADD" }, { "HSET", "field" } } do
      redis:call(write[1], "data", write[2] or "value", write[2] and "value")
      local before = redis:call("DUMP", "data")
      assert.equal("conflict", outcome(holder:acquire "data"))
      assert.equal("conflict", outcome(holder:force_release "data"))
      assert.same({ before, -1 }, { redis:call("DUMP", "data"), redis:call("PTTL", "data") })
      redis:call("DEL", "data")
    end
  end)

  it("takes any bytes as a name, and wakes its waiters", function()
    assert(rival:load_policy_source("return {" .. engines.NO_POLLING .. "}"))
    local names = { " a b ", "{a}", "a}b{", "{}", "a\r\nb", "a\0b", "a\0c", "锁", "\255%s*" }
    for _, name in ipairs { ("x"):rep(1024), unpack(names) } do
      local lock = assert(holder:try(name))
      assert.equal(1, redis:call("EXISTS", name))
      local waiter = engines.start_waiting(rival, name)
      assert.equal("busy", outcome(rival:try(name)))
      lock:release()
      assert.equal(name, waiter.answer():name())
    end
  end)

  it("grants one of two tries for a name that travel in one batch", function()
    local first = engines.start_waiting(holder, "door", { wait = 0 })
    local second = engines.start_waiting(holder, "door", { wait = 0 })
    assert.same({ "ok", "busy" }, { outcome(first.answer()), outcome(second.answer()) })
  end)

  it("sends many requests in few script calls", function()
    local locks = engines.hold_many(holder, "seat:", 5000)
    for _, lock in ipairs(locks) do
      lock:release()
    end
    holder:close()
    assert.is_true(redis:calls "evalsha" + redis:calls "eval" < 2500)
  end)

  it("keeps apart the same name under another prefix or database", function()
    redis:open_era "game:leasedog:tokens:era"
    redis:open_era(nil, 3)
    assert(holder:try "door")
    assert(engines.connect(redis, nil, { prefix = "game:" }):try "door")
    assert(engines.connect({ url = redis.url .. "/3" }):try "door")
    assert.equal(1, redis:call("EXISTS", "game:door"))
    local client = redis:client()
    client:call("SELECT", 3)
    assert.equal(1, client:call("EXISTS", "door"))
    assert.equal("busy", outcome(engines.connect({ url = redis.unix_url }):try "door"))
  end)

  it("shows who holds a name", function()
    local lock = assert(holder:try("door", { label = "nightly report" }))
    local status = assert(rival:inspect "door")
    local shown = status.holders[1]
    assert.equal("held", status.state)
    assert.same({ lock:token(), "nightly report" }, { shown.token, shown.label })
    assert.equal("free", rival:inspect("window").state)
  end)
end)
