-- Orders of events that the simulation can reach, staged on a real Redis.
local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

describe("a rare order of events", function()
  it("lets the queue go on when a re-entry finds its field gone", function()
    local redis = support.start_redis { expect_clean = true }
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, 'command_timeout = "1 min"')
    local holder = engines.hold(engine, "door", { owner = "ann", lease = "1 min" })
    local queued = engines.start_waiting(engine, "door", {})
    proxy:black_hole "requests"
    local reentry = engines.start_waiting(engine, "door", { owner = "ann", lease = "1h" })
    fixture.release(holder)
    redis:call("DEL", "door")
    proxy:heal()
    fixture.release(assert(queued.answer()))
    fixture.release(assert(reentry.answer()))
  end)

  it("gives no old token to a re-entry whose field lapsed and was put back", function()
    local redis = support.start_redis()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, 'command_timeout = "1 min"')
    local stop_recording = fixture.record_calls(redis)
    engines.hold(engine, "door", { owner = "ann", lease = "2s" })
    local repeat_acquire = stop_recording()
    proxy:black_hole "requests"
    local reentry = engines.start_waiting(engine, "door", { owner = "ann", lease = "1h" })
    local rival = engines.hold(engines.connect(redis), "door")
    local rival_token = rival:token_number()
    fixture.release(rival)
    repeat_acquire()
    proxy:heal()
    assert.is_true(assert(reentry.answer()):token_number() > rival_token)
  end)

  it("frees a field that outlived the notice of its forced release", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis)
    local lock, events = engines.hold(engine, "door", { lease = "1h" })
    local id, serial = redis:call("HKEYS", "door")[1]:match "^ld:(%x+):(%x+):"
    support.wait_until(function()
      return redis:call("PUBLISH", "leasedog:engine:" .. id, serial .. ":door") == 1
    end, "the engine to listen")
    engines.await_event(engine, events, "lost forced")
    fixture.await_reply(redis, 0, "EXISTS", "door")
    lock:release()
  end)

  it("keeps a semaphore's total when an acquire and its cooldown both arrive again", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis)
    local stop_recording = fixture.record_calls(redis)
    local permit = engines.hold(engine, "pool", { kind = "permit", permits = 3 })
    permit:release { cooldown = "1 min" }
    local past_lease_ms = fixture.server_ms(redis) + 45000
    fixture.await_reply(redis, 1, "ZCOUNT", "{pool}:timeout", past_lease_ms, "+inf")
    stop_recording()()
    assert.same({ "2", 1 }, { redis:call("GET", "pool"), redis:call("ZCARD", "{pool}:timeout") })
  end)
end)
