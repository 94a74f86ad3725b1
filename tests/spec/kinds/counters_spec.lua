local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local operator = require "support.operator"
local support = require "support"

local probe = fixture.probe

describe("a bare number", function()
  local redis, engine

  local function try_permit(name, total)
    return (probe(engine, name, { kind = "permit", permits = total }))
  end

  local function assert_no_latch_change(name)
    local latch, before = engine:latch(name), redis:call("GET", name)
    assert.equal("conflict", engines.outcome(latch:count_down()))
    assert.equal("conflict", engines.outcome(latch:delete()))
    assert.equal("conflict", engines.outcome(latch:set(3)))
    assert.equal(before, redis:call("GET", name))
  end

  before_each(function()
    redis = support.start_redis()
    engine = engines.connect(redis)
  end)

  it("that is somebody's counter is changed by no call", function()
    for _, count in ipairs { "1000", "1", "0", "-5" } do
      redis:call("SET", "orders:next", count)
      assert_no_latch_change "orders:next"
      assert.equal("conflict", try_permit "orders:next")
      assert.equal("conflict", try_permit("orders:next", 3))
      assert.equal("conflict", engines.outcome(engine:force_release "orders:next"))
      assert.equal(count, redis:call("GET", "orders:next"))
      assert.equal(1, redis:key_count())
    end
  end)

  it("is no semaphore for having somebody's sorted set beside it", function()
    redis:call("ZADD", "{jobs}:timeout", 1, "sixteen bytes ok", 2, "job 7")
    for _, count in ipairs { false, "1" } do
      if count then
        redis:call("SET", "jobs", count)
      end
      assert.equal("conflict", try_permit "jobs")
      assert.equal("conflict", try_permit("jobs", 3))
      assert.equal(2, redis:call("ZCARD", "{jobs}:timeout"))
    end
  end)

  it("is an idle semaphore or a latch, never both", function()
    assert.equal("ok", try_permit("pool", 2))
    assert_no_latch_change "pool"
    assert.equal("conflict", engines.outcome(engine:latch("pool"):adopt()))
    assert(engine:latch("gate"):set(2))
    assert.equal("conflict", try_permit("gate", 2))
    assert.equal("conflict", try_permit "gate")
  end)

  it("stays a semaphore when its total is changed while it is idle", function()
    assert.equal("ok", try_permit("pool", 2))
    redis:call("INCRBY", "pool", 3)
    assert.equal("ok", try_permit "pool")
  end)

  it("is no latch for bearing the name of one that has opened", function()
    local latch = engine:latch "gate"
    local ways_to_open = {
      function()
        assert.equal(0, latch:count_down())
      end,
      function()
        redis:call("DEL", "gate") -- as Java's last countDown() does
        assert(latch:wait { wait = 0 })
      end,
    }
    for _, open in ipairs(ways_to_open) do
      redis:clear()
      assert(latch:set(1))
      open()
      redis:call("SET", "gate", 1)
      assert_no_latch_change "gate"
    end
    assert(latch:adopt())
    redis:call("SET", "gate", 1000)
    assert_no_latch_change "gate"
  end)

  it("is no latch for being the name of one, in braces", function()
    assert(engine:latch("gate"):set(5))
    redis:call("SET", "{gate}", 2)
    assert_no_latch_change "{gate}"
  end)

  -- Both store a semaphore or a latch as these commands do, with no mark.
  describe("that Java or 0.1.0 stored", function()
    it("is a semaphore from the first request that gives its total", function()
      redis:call("SET", "pool", 3)
      assert.equal("conflict", try_permit "pool")
      assert.equal("ok", try_permit("pool", 3))
      assert.equal("ok", try_permit "pool")
      assert.equal("3", redis:call("GET", "pool"))
    end)

    it("is a semaphore once it is seen with a permit in use, or one that has lapsed", function()
      for _, left_ms in ipairs { 60000, -60000 } do
        redis:clear()
        operator.store_java_permit(redis, "pool", "0123456789abcdef", left_ms)
        assert.equal("ok", try_permit "pool")
        redis:call("DEL", "{pool}:timeout")
        assert.equal("ok", try_permit "pool")
      end
    end)

    it("can be read and awaited as a latch, and changed once it is adopted", function()
      local latch = engine:latch "gate"
      redis:call("SET", "gate", 2)
      assert.equal(2, latch:count())
      assert.equal("timeout", engines.outcome(latch:wait { wait = 50 }))
      assert.matches("adopt", select(3, latch:count_down()))
      assert.equal(2, latch:adopt())
      assert.same({ 1, 0 }, { latch:count_down(), (latch:count_down()) })
      assert.equal(0, latch:adopt())
      assert.equal(0, redis:call("EXISTS", "gate", "leasedog_count:{gate}"))
    end)
  end)
end)
