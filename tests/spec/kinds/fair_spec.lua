local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, probe, release = fixture.as, fixture.probe, fixture.release

local QUEUE, DEADLINES = "redisson_lock_queue:{door}", "redisson_lock_timeout:{door}"
local JAVA_OWNER = "0f8fad5b-d9cb-469f-a165-70867728950e:1"

describe("a fair lock", function()
  local redis, mine, theirs, holder

  local function join(engine, options)
    local length = redis:call("LLEN", QUEUE)
    local waiter = engines.start_waiting(engine, "door", as("fair", options))
    fixture.await_reply(redis, length + 1, "LLEN", QUEUE)
    return waiter
  end

  local function join_as_java(deadline_ms)
    redis:call("RPUSH", QUEUE, JAVA_OWNER)
    redis:call("ZADD", DEADLINES, ("%.0f"):format(deadline_ms), JAVA_OWNER)
  end

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    mine, theirs = engines.connect(redis), engines.connect(redis)
    holder = assert(mine:acquire("door", as "fair"))
  end)

  it("serves waiters of several engines in the order of their arrival", function()
    local waiters = {}
    for place = 1, 12 do
      waiters[place] = join(place % 3 == 0 and mine or theirs)
    end
    assert.same({ "fair", 12 }, { mine:inspect("door").kind, mine:inspect("door").waiting })
    release(holder)
    for _, waiter in ipairs(waiters) do
      release(assert(waiter.answer()))
    end
  end)

  it("serves them in order as leases run out", function()
    local waiters, last_token = {}, 0
    for place = 1, 4 do
      waiters[place] = join(theirs, { lease = 200 })
    end
    release(holder)
    for _, waiter in ipairs(waiters) do
      local token = assert(waiter.answer()):token_number()
      assert.is_true(token > last_token)
      last_token = token
    end
  end)

  it("serves 500 waiters", function()
    release(holder)
    local served_count = 0
    for _ = 1, 500 do
      mine:acquire_async("door", as "fair", function(lock)
        served_count = served_count + 1
        lock:release()
      end)
    end
    while served_count < 500 do
      mine:sleep(10)
    end
  end)

  it("wakes only the head, on its own channel", function()
    local head, second = join(theirs), join(theirs)
    local monitor = redis:monitor_locks()
    local channel = engines.channel_of "door" .. ":" .. redis:call("LINDEX", QUEUE, 0)
    release(holder)
    local woken = {}
    for _, command in ipairs(monitor()) do
      woken[#woken + 1] = command[1] == "PUBLISH" and command[2] or nil
    end
    assert.same({ channel, engines.channel_of "door" }, woken)
    release(assert(head.answer()))
    assert(second.answer())
  end)

  it("lets no try queue or overtake", function()
    assert.equal("busy", (probe(theirs, "door", as "fair")))
    assert.equal(0, redis:call("EXISTS", QUEUE))
    join_as_java(fixture.server_ms(redis) + 60000)
    release(holder)
    assert.equal("busy", (probe(theirs, "door", as "fair")))
    redis:call("ZADD", DEADLINES, 1, JAVA_OWNER)
    assert.equal("ok", (probe(theirs, "door", as "fair")))
  end)

  it("forgets a waiter that gives up, and leaves the others their places", function()
    local first, quitter, last = join(theirs), join(theirs), join(theirs)
    quitter.pending:cancel()
    fixture.await_reply(redis, 2, "LLEN", QUEUE)
    assert.equal(2, redis:call("ZCARD", DEADLINES))
    release(holder)
    release(assert(first.answer()))
    assert(last.answer())
  end)

  it("is delayed by one timeout, not fifty, when fifty waiters die", function()
    local child = fixture.spawn(
      redis,
      'for _ = 1, 50 do engine:acquire_async("door", { kind = "fair" }, print) end'
    )
    fixture.await_reply(redis, 50, "LLEN", QUEUE)
    child:kill()
    local latest_ms = redis:call("ZRANGE", DEADLINES, -1, -1, "WITHSCORES")[2] + 0
    assert.is_true(latest_ms <= fixture.server_ms(redis) + 1001)
    release(holder)
    assert(theirs:acquire("door", as("fair", { wait = 20000 })))
  end)

  it("tells the next in line of a lease that would end before it asked again", function()
    local head, second, third = join(theirs, { lease = 1500 }), join(theirs), join(theirs)
    local channels = {}
    for place, owner in ipairs(redis:call("LRANGE", QUEUE, 0, -1)) do
      channels[place] = redis:subscribe(engines.channel_of "door" .. ":" .. owner)
    end
    release(holder)
    assert(head.answer())
    assert.equal("0", assert(channels[2]:receive())[3])
    second.pending:cancel()
    assert.equal("0", assert(channels[3]:receive())[3])
    assert(third.answer())
    for _, channel in ipairs(channels) do
      channel:close()
    end
  end)

  it("keeps a live waiter's place during a hold of many timeouts", function()
    local early = join(theirs, { lease = 1000 })
    support.sleep(3200)
    local late = join(mine)
    release(holder)
    release(assert(early.answer()))
    assert(late.answer())
  end)

  it("has an evicted waiter join again", function()
    local waiter = join(theirs, { lease = 1000 })
    redis:call("DEL", QUEUE, DEADLINES)
    fixture.await_reply(redis, 1, "LLEN", QUEUE)
    release(holder)
    assert(waiter.answer())
  end)

  it("allows for what a Java waiter ahead will subtract from a deadline", function()
    join_as_java(fixture.server_ms(redis) + 60000)
    local waiter = join(theirs)
    local deadline_ms = redis:call("ZSCORE", DEADLINES, redis:call("LINDEX", QUEUE, 1))
    assert.is_true(deadline_ms - 300000 > fixture.server_ms(redis))
    redis:call("ZADD", DEADLINES, 1, JAVA_OWNER)
    release(holder)
    assert(waiter.answer())
  end)

  it("goes by Redis's clock, so a fast client evicts nobody", function()
    local waiter, clock = join(theirs), support.new_wall_clock()
    clock:step(60)
    fixture.spawn(
      redis,
      'engine:acquire_async("door", { kind = "fair" }, print)',
      { env = clock.env }
    )
    fixture.await_reply(redis, 2, "LLEN", QUEUE)
    local deadline_ms = redis:call("ZSCORE", DEADLINES, redis:call("LINDEX", QUEUE, 1))
    assert.is_true(deadline_ms + 0 <= fixture.server_ms(redis) + 1001)
    release(holder)
    assert(waiter.answer())
    support.defer(function()
      redis:clear()
    end)
  end)

  it("empties its queue after waits that ran into paused writes", function()
    redis:call("CLIENT", "PAUSE", 400, "WRITE")
    assert.is_nil(theirs:acquire("door", as("fair", { wait = 150 })))
    redis:call("SET", "after the pause", 1)
    fixture.await_reply(redis, 0, "EXISTS", QUEUE, DEADLINES)
    release(holder)
  end)
end)
