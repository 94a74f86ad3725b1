local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

local ERA, ROSTER = "leasedog:tokens:era", "leasedog:tokens:era:roster"

local function connect(target, policy)
  return engines.connect(target, policy, { log = false })
end

describe("a recovery", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  for _, kind in ipairs { "exclusive", "read", "write" } do
    it("puts a lock of the kind " .. kind .. " back on a server that is full", function()
      local engine = connect(redis)
      local lock, events = engines.hold(engine, "door", { kind = kind })
      redis:call("CONFIG", "SET", "maxmemory", "1")
      redis:call "FLUSHALL"
      engines.await_event(engine, events, "recovered")
      assert.is_true(lock:is_held())
      assert.equal(1, redis:call("EXISTS", "door"))
    end)
  end

  it("lets readers in when it has removed a snapshot's writer", function()
    local first, second = connect(redis), connect(redis)
    local writer = engines.hold(first, "door", { kind = "write" })
    redis:call "SAVE"
    assert(writer:release { wait = true })
    local _, events = engines.hold(first, "door", { kind = "read" })
    local proxy = support.start_proxy(redis)
    local late = connect(proxy)
    local _, late_events = engines.hold(late, "door", { kind = "read" })
    support.wait_until(function()
      return redis:call("HLEN", ROSTER) == 3
    end, "both holders on the roster")
    proxy:refuse()
    redis:restart()
    engines.await_event(first, events, "recovered")
    proxy:heal()
    engines.await_event(late, late_events, "recovered")
    assert.equal("ok", outcome(second:acquire("door", { kind = "read", wait = "5s" })))
  end)

  it("opens at the first check after the missing holder's lease has passed", function()
    local engine = connect(redis)
    engines.warm_up(engine)
    local time = redis:call "TIME"
    local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
    local function ms(offset_ms)
      return ("%.0f"):format(now_ms + offset_ms)
    end
    redis:call("HSET", ERA, "is_shut", 1, "began_ms", ms(-5000), "surveyed_ms", ms(150))
    redis:call("HSET", ERA, "missing_count", 1, "missing_until_ms", ms(0))
    local checks_before = redis:calls "time"
    assert(connect(redis):acquire("door", { wait = "5s" }))
    local check_count = redis:calls "time" - checks_before
    assert.is_true(check_count < 20, check_count .. " checks")
  end)
end)

describe("an eviction", function()
  local redis

  local function evict(key, memory)
    redis:call("CONFIG", "SET", "maxmemory", memory)
    support.wait_until(function()
      return redis:call("EXISTS", key) == 0
    end, "the eviction")
    redis:call("CONFIG", "SET", "maxmemory", "1gb")
  end

  before_each(function()
    redis = support.start_redis()
    redis:call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-ttl")
  end)

  it("is told to a holder that has stalled, and so does not renew", function()
    local holder, rival = connect(redis, "stall_limit = 100, renew_ratio = 0.05"), connect(redis)
    local lock, events = engines.hold(holder, "door")
    holder:progress()
    support.wait_until(function()
      return lock:reason() == "stalled"
    end, "the stall")
    evict("door", "1")
    assert(rival:acquire("door", { wait = "10s" }))
    assert.is_false(lock:is_held())
    engines.await_event(holder, events, "lost deleted")
  end)

  it("does not start a long wait afresh", function()
    engines.hold(connect(redis), "door", { lease = "1h" })
    local waiter = engines.start_waiting(connect(redis), "door", { wait = "8s" })
    local began_ms = support.now_ms()
    support.wait_until(function()
      return support.now_ms() - began_ms > 6800
    end, "the end of the wait to be near")
    redis:call("SET", "filler", 1, "EX", 100)
    redis:call("SETRANGE", "filler", 20e6, 1)
    evict("filler", "10mb")
    redis:call("PUBLISH", engines.channel_of "door", 0)
    assert.equal("timeout", outcome(waiter.answer()))
    assert.is_true(support.now_ms() - began_ms < 15000)
  end)
end)
