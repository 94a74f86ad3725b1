local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, probe, release = fixture.as, fixture.probe, fixture.release

local QUEUE, DEADLINES = "redisson_lock_queue:{door}", "redisson_lock_timeout:{door}"
local HEARTBEATS, INVITED = "leasedog_fair_heartbeats:{door}", "leasedog_rwlock_invited:{door}"
local COUNT = 300

describe("the idle waiters of one engine", function()
  local redis, mine, theirs

  local function join(kind, set, count)
    local waiters, size = {}, redis:call("ZCARD", set)
    for place = 1, count do
      waiters[place] = engines.start_waiting(theirs, "door", as(kind))
    end
    fixture.await_reply(redis, size + count, "ZCARD", set)
    return waiters
  end

  -- Until the places of all but the first look lapsed.
  local function await_rest(set)
    support.wait_until(function()
      return redis:call("ZCOUNT", set, ("%.0f"):format(fixture.server_ms(redis)), "+inf") <= 1
    end, "the waiters to rest")
  end

  before_each(function()
    redis = support.start_redis()
    mine = engines.connect(redis)
    theirs = engines.connect(redis, "lease = 1900, retry_interval = 200")
  end)

  it("keep their order in a fair queue without asking, as others leave around them", function()
    local holder = assert(mine:acquire("door", as "fair"))
    local early = join("fair", HEARTBEATS, COUNT)
    local rival = engines.start_waiting(engines.connect(redis), "door", as "fair")
    fixture.await_reply(redis, COUNT + 1, "LLEN", QUEUE)
    local late = join("fair", HEARTBEATS, 1)[1]
    support.wait_until(function()
      local deadline_ms = redis:call("ZSCORE", HEARTBEATS, redis:call("LINDEX", QUEUE, -1))
      return deadline_ms + 0 < fixture.server_ms(redis)
    end, "the waiters to rest")
    assert.is_true(#redis:call("PUBSUB", "CHANNELS", "redisson_*") <= 2)
    for _, place in ipairs { 2, 1, 3, 5 } do
      early[place].pending:cancel()
    end
    release(holder)
    for place, waiter in ipairs(early) do
      if place == 4 or place > 5 then
        release(assert(waiter.answer()))
      end
    end
    release(assert(rival.answer()))
    release(assert(late.answer()))
    assert.same({}, redis:lock_keys())
  end)

  it("are never evicted on their way to the head", function()
    local holder = assert(mine:acquire("door", as "fair"))
    local waiters = join("fair", HEARTBEATS, 5)
    await_rest(DEADLINES)
    local monitor = redis:monitor_locks()
    release(holder)
    for _, waiter in ipairs(waiters) do
      release(assert(waiter.answer()))
    end
    for _, command in ipairs(monitor()) do
      assert.not_equal("RPUSH", command[1])
    end
  end)

  it("all join again, in order, if the queue is lost", function()
    assert(mine:acquire("door", as "fair"))
    join("fair", HEARTBEATS, COUNT)
    local owners = redis:call("LRANGE", QUEUE, 0, -1)
    redis:call("DEL", QUEUE, DEADLINES, HEARTBEATS)
    fixture.await_reply(redis, COUNT, "LLEN", QUEUE)
    assert.same(owners, redis:call("LRANGE", QUEUE, 0, -1))
  end)

  it("all join again after an outage, though the first misses the news of its own", function()
    local proxy = support.start_proxy(redis)
    theirs = engines.connect(proxy, "lease = 1000, retry_interval = 200, backoff = 50")
    assert(mine:acquire("door", as "fair"))
    join("fair", HEARTBEATS, 5)
    await_rest(HEARTBEATS)
    local owners = redis:call("LRANGE", QUEUE, 0, -1)
    proxy:on_request { match = HEARTBEATS, cut = "requests", times = 1000 }
    support.wait_until(function()
      local now_ms = ("%.0f"):format(fixture.server_ms(redis))
      return redis:call("ZCOUNT", HEARTBEATS, now_ms, "+inf") == 0
    end, "every place to lapse")
    redis:call("DEL", QUEUE, DEADLINES, HEARTBEATS)
    -- What an attempt would leave whose answer was lost.
    local later_ms = ("%.0f"):format(fixture.server_ms(redis) + 60000)
    redis:call("RPUSH", QUEUE, owners[1])
    redis:call("ZADD", DEADLINES, later_ms, owners[1])
    redis:call("ZADD", HEARTBEATS, later_ms, owners[1])
    proxy:heal()
    fixture.await_reply(redis, 5, "LLEN", QUEUE)
    assert.same(owners, redis:call("LRANGE", QUEUE, 0, -1))
  end)

  it("all read before the next writer, though the first has left", function()
    local holder = assert(mine:acquire("door", as "write"))
    local readers = join("read", INVITED, COUNT)
    await_rest(INVITED)
    table.remove(readers, 1).pending:cancel()
    release(holder)
    assert.equal("busy", (probe(mine, "door", as "write")))
    for _, reader in ipairs(readers) do
      assert(reader.answer())
    end
  end)

  it("all read when a writer's lease runs out, which nobody announces", function()
    assert(mine:acquire("door", as("write", { lease = "1m" })))
    local readers = join("read", INVITED, COUNT)
    redis:call("PEXPIRE", "door", 1)
    for _, reader in ipairs(readers) do
      assert(reader.answer())
    end
  end)
end)
