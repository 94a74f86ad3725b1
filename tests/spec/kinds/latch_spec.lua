local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

describe("a count-down latch", function()
  local redis, latch, theirs

  local function start_waiting(count)
    local results = {}
    for _ = 1, count do
      theirs:latch("gate"):wait(function(is_open)
        table.insert(results, is_open)
      end)
    end
    support.wait_until(function()
      return redis:call("PUBSUB", "NUMSUB", "redisson_countdownlatch__channel__{gate}")[2] == 1
    end, "the waiters")
    return function()
      engines.await(theirs, function()
        return #results == count
      end, "the latch to open")
    end
  end

  before_each(function()
    redis = support.start_redis()
    latch, theirs = engines.connect(redis):latch "gate", engines.connect(redis, engines.NO_POLLING)
  end)

  it("counts down to zero and stays there", function()
    assert.equal(2, latch:set(2))
    assert.equal("busy", engines.outcome(latch:set(5)))
    assert.equal("timeout", engines.outcome(latch:wait { wait = 50 }))
    assert.same({ 1, 0, 0 }, { latch:count_down(), latch:count_down(), (latch:count_down()) })
    assert.same({ 0, 0 }, { latch:count(), redis:call("EXISTS", "gate") })
    assert.is_true(latch:wait { wait = 0 })
  end)

  it("wakes every waiter at zero, and when it is deleted", function()
    latch:set(5)
    local await_open = start_waiting(5)
    for _ = 1, 5 do
      latch:count_down()
    end
    await_open()
    latch:set(5)
    await_open = start_waiting(1)
    assert.equal(0, latch:delete())
    await_open()
    assert.equal("not_held", engines.outcome(latch:delete()))
  end)

  it("refuses a count below one, and a key that is no count", function()
    assert.equal("invalid", engines.outcome(latch:set(0)))
    redis:call("SET", "gate", "text")
    for _, action in ipairs { "count", "count_down", "delete", "wait" } do
      assert.equal("conflict", engines.outcome(latch[action](latch)))
    end
    assert.equal("text", redis:call("GET", "gate"))
  end)

  it("is changed once when the reply is lost", function()
    local proxy = support.start_proxy(redis)
    local distant = engines.connect(proxy):latch "gate"
    distant:count()
    proxy:on_request { match = "\r\nset\r\n", cut = "replies" }
    assert.equal(3, distant:set(3))
    proxy:on_request { match = "count_down", cut = "replies" }
    assert.equal(2, distant:count_down())
    assert.equal(2, proxy:hits())
  end)

  it("ignores a late copy, even in its next use and after Redis has forgotten the first", function()
    local clock = support.new_wall_clock()
    redis = support.start_redis { env = clock.env }
    latch = engines.connect(redis):latch "gate"
    latch:set(1)
    local stop_recording = fixture.record_calls(redis)
    latch:count_down()
    local replay = stop_recording()
    latch:set(4)
    replay()
    clock:step(3600)
    assert.same({}, redis:lock_keys())
    replay()
    assert.equal(4, latch:count())
  end)
end)
