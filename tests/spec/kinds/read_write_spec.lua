local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, probe, release = fixture.as, fixture.probe, fixture.release

describe("a read-write lock", function()
  local redis, mine, theirs

  local function hold(engine, kind, options)
    return (engines.hold(engine, "doc", as(kind, options)))
  end

  local function queue(engine, kind, set, options)
    local key = "leasedog_rwlock_" .. set .. ":{doc}"
    local count = redis:call("ZCARD", key)
    local waiter = engines.start_waiting(engine, "doc", as(kind, options))
    fixture.await_reply(redis, count + 1, "ZCARD", key)
    return waiter
  end

  local function try(kind)
    return (probe(theirs, "doc", as(kind)))
  end

  before_each(function()
    redis = support.start_redis()
    mine, theirs = engines.connect(redis), engines.connect(redis, engines.NO_POLLING)
  end)

  it("keeps a writer out until the last reader has left", function()
    local first, second = hold(mine, "read"), hold(theirs, "read")
    assert.is_true(second:token_number() > first:token_number())
    release(first)
    assert.equal("busy", try "write")
    release(second)
    assert.equal("ok", try "write")
    assert.same({}, redis:lock_keys())
  end)

  it("lets a writer read, and stay the writer", function()
    local writer = hold(mine, "write", { owner = "me" })
    release(hold(mine, "read", { owner = "me", lease = 500 }))
    assert.equal("busy", try "read")
    assert.is_true(redis:call("PTTL", "doc") > 10000)
    release(writer)
    assert.same({}, redis:lock_keys())
  end)

  it("downgrades, lets waiting readers in, and goes on renewing", function()
    local engine = engines.connect(redis, "lease = 1000")
    local writer, reader =
      hold(engine, "write", { owner = "me" }), hold(engine, "read", { owner = "me" })
    local waiter = queue(theirs, "read", "invited")
    release(writer)
    release(assert(waiter.answer()))
    support.sleep(2200)
    assert.same({ "read", "busy" }, { theirs:inspect("doc").kind, try "write" })
    release(reader)
    assert.same({}, redis:lock_keys())
  end)

  it("refuses an upgrade at once, and names the deadlock", function()
    for _, owner in ipairs { "me", false } do
      local reader = hold(mine, "read", { owner = owner or nil })
      local _, outcome, detail = mine:acquire("doc", as("write", { owner = owner or nil }))
      assert.equal("invalid", outcome)
      assert.matches("for itself", detail)
      release(reader)
    end
  end)

  it("lets all waiting readers in together, ahead of writers that came between them", function()
    local writer, readers = hold(mine, "write"), {}
    for i = 1, 20 do
      readers[i] = queue(i % 2 == 0 and mine or theirs, "read", "invited")
      if i == 10 then
        engines.start_waiting(mine, "doc", as "write")
        queue(theirs, "write", "writers")
      end
    end
    release(writer)
    for _, reader in ipairs(readers) do
      assert(reader.answer())
    end
    assert.equal(20, #theirs:inspect("doc").holders)
  end)

  it("lets them in when the writer's lease ends", function()
    hold(mine, "write", { lease = 300 })
    local first = engines.start_waiting(theirs, "doc", as "read")
    local second = engines.start_waiting(theirs, "doc", as "read")
    assert.are_not.equal(assert(first.answer()):token(), assert(second.answer()):token())
  end)

  it("keeps new readers behind a waiting writer, and ahead of the next", function()
    local reader, writer = hold(mine, "read"), queue(theirs, "write", "writers")
    assert.equal("busy", try "read")
    local late_reader = queue(mine, "read", "readers")
    release(reader)
    local written = assert(writer.answer())
    local late_writer = queue(mine, "write", "writers")
    release(written)
    release(assert(late_reader.answer()))
    release(assert(late_writer.answer()))
    assert.same({}, redis:lock_keys())
  end)

  it("lets a reader read again, though a writer waits for it", function()
    for _, owner in ipairs { "me", false } do
      local outer = hold(mine, "read", { owner = owner or nil })
      local writer = queue(theirs, "write", "writers")
      release(hold(mine, "read", { owner = owner or nil, wait = 5000 }))
      release(outer)
      release(assert(writer.answer()))
    end
  end)

  it("lets readers in again when the waiting writer gives up or dies", function()
    hold(mine, "read")
    queue(theirs, "write", "writers").pending:cancel()
    release(hold(theirs, "read"))
    local child = fixture.spawn(redis, 'engine:acquire_async("doc", { kind = "write" }, print)')
    fixture.await_reply(redis, 1, "EXISTS", "leasedog_rwlock_writers:{doc}")
    child:kill()
    hold(theirs, "read")
  end)

  it("lasts as long as the longest reader's lease, and no longer", function()
    local long = hold(mine, "read", { lease = "1h" })
    release(hold(mine, "read", { lease = 200 }))
    local short = hold(mine, "read", { lease = 700 })
    assert.is_true(redis:call("PTTL", "doc") > 60000)
    release(long)
    assert.is_true(redis:call("PTTL", "doc") <= 701)
    hold(theirs, "write")
    assert.is_false(short:is_held())
  end)

  it("does not renew dead readers along with a live one", function()
    local reader = hold(mine, "read")
    local source = 'for _ = 1, 60 do engine:acquire_async("doc", { kind = "read" }, type) end'
    local child = fixture.spawn(redis, source)
    fixture.await_reply(redis, 62, "HLEN", "doc")
    child:kill()
    support.wait_until(function()
      return #redis:call("KEYS", "*rwlock_timeout*") == 1
    end, "the dead readers' leases to end")
    release(reader)
    assert.equal("ok", try "write")
  end)

  it("tells the other side of a lease that would end before it asked again", function()
    -- This writer is overdue, so that a reader gets past it without having waited.
    redis:call("ZADD", "leasedog_rwlock_writers:{doc}", 1, "ld:other")
    for _, kind in ipairs { "read", "write" } do
      for lease, wake_up_count in pairs { [1500] = 1, [60000] = 0 } do
        redis:ignore_era_checks()
        local lock = hold(mine, kind, { lease = lease })
        assert.equal(wake_up_count, redis:calls "PUBLISH", kind)
        release(lock)
      end
    end
    redis:call("DEL", "leasedog_rwlock_writers:{doc}")
  end)

  it("has a reader restore a TTL that a Java reader cut", function()
    engines.hold(mine, "doc", as("read", { lease = "1h" }))
    redis:call("PEXPIRE", "doc", 30000)
    redis:call("CLIENT", "KILL", "TYPE", "normal") -- brings the next check forward
    support.wait_until(function()
      return redis:call("PTTL", "doc") > 60000
    end, "the TTL to cover the reader again")
  end)

  it("wakes those who wait for its release", function()
    for _, kind in ipairs { "read", "write" } do
      local lock, is_free = hold(mine, kind), nil
      theirs:wait_for_release("doc", function(result)
        is_free = result
      end)
      fixture.await_reply(
        redis,
        1,
        "EVAL",
        "return redis.call('PUBSUB', 'NUMSUB', ARGV[1])[2]",
        0,
        "redisson_rwlock:{doc}"
      )
      release(lock)
      engines.await(theirs, function()
        return is_free
      end, "the watch to end")
    end
  end)

  it("completes every turn of a crowd that reads and writes", function()
    local inside, most_readers = { read = 0, write = 0 }, 0
    local function request(worker)
      return "doc", as(worker % 3 == 0 and "write" or "read")
    end
    fixture.take_turns(fixture.connect_several(redis, 3), 6, 10, request, function(lock, engine)
      inside[lock:kind()] = inside[lock:kind()] + 1
      assert(inside.write == 0 or inside.write + inside.read == 1)
      most_readers = math.max(most_readers, inside.read)
      engine:sleep(1)
      inside[lock:kind()] = inside[lock:kind()] - 1
    end)
    assert.is_true(most_readers > 1)
  end)
end)
