local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("the link to Redis", function()
  local redis, proxy

  before_each(function()
    redis = support.start_redis()
    proxy = support.start_proxy(redis)
  end)

  -- Returns once both of the engine's connections are up.
  local function connect(policy, target)
    local engine = engines.connect(target or proxy, policy)
    engines.warm_up(engine)
    support.wait_until(function()
      return #redis:channels() > 0
    end, "the engine's own channel")
    return engine
  end

  it("is dropped when the server sends garbage or announces too much", function()
    local engine = connect 'backoff = 10'
    local lock, events = engines.hold(engine, "door")
    for _, garbage in ipairs {
      "\0\255\r\n",
      "*2147483647\r\n",
      "$99999999999999999999999\r\n",
      "*-7\r\n",
      ("*1\r\n"):rep(20),
      "+" .. ("x"):rep(70000),
      "+OK\r\n+OK\r\n",
    } do
      events[1], events[2] = nil, nil
      proxy:garbage(garbage)
      engines.await_event(engine, events, "recovered")
    end
    assert(lock:release { wait = true })
  end)

  it("does not take a reply of the wrong shape for a grant", function()
    local engine = connect 'backoff = 10'
    for i, answer in ipairs { "+OK\r\n", "*1\r\n:1\r\n", "*3\r\n:1\r\n:0\r\n*1\r\n:9\r\n" } do
      proxy:on_request { match = "door" .. i, answer = answer }
      assert(engine:acquire("door" .. i, { wait = "20s" }))
      assert.equal(1, redis:call("EXISTS", "door" .. i))
    end
  end)

  it("is replaced when it falls silent, well before the command timeout", function()
    local engine = connect 'lease = 3000, command_timeout = "1h"'
    local lock, events = engines.hold(engine, "door")
    proxy:on_request { match = "door", drop = "requests" }
    engines.await_event(engine, events, "recovered")
    assert.is_true(lock:is_held())
  end)

  it("survives one lock's tiny patience without troubling another", function()
    local engine = connect 'rules = { { match = "hasty", command_timeout = 10 } }'
    local _, events = engines.hold(engine, "door")
    proxy:delay(300, "replies")
    local connection_count = proxy:connections()
    engine:acquire("hasty", { wait = 600 })
    assert(engine:acquire("patient", { wait = "20s" }))
    assert.is_true(proxy:connections() > connection_count)
    assert.same({}, events)
  end)

  it("waits as long as a rule's command timeout allows", function()
    local engine = connect [[command_timeout = 500,
      rules = { { match = "slow", command_timeout = "1m" } }]]
    proxy:on_request { match = "slow", delay = "replies", ms = 1500, times = 100 }
    assert(engine:try "slow")
    assert.equal(1, proxy:hits())
  end)

  it("times requests out although more keep being sent", function()
    local engine = connect "command_timeout = 300"
    proxy:black_hole "replies"
    local first, count = engines.start_waiting(engine, "door", { wait = 0 }), 0
    engines.await(engine, function()
      count = count + 1
      engines.start_waiting(engine, "door" .. count, { wait = 0 })
      return first.result
    end, "the first request's outcome")
    assert.equal("unavailable", outcome(first.answer()))
  end)

  it("keeps only a few silent connections", function()
    local engine = connect [[command_timeout = "1h", backoff = 10,
      rules = { { match = "door", command_timeout = 60 } }]]
    proxy:on_request { match = "door", drop = "requests", times = 10 }
    assert(engine:acquire("door", { wait = "30s" }))
    support.wait_until(function()
      local count = select(2, redis:call("CLIENT", "LIST", "TYPE", "normal"):gsub("leasedog", ""))
      return count <= 4, count
    end, "silent connections to be closed")
  end)

  it("is found dead by pings alone, the subscriber's too", function()
    -- The checks of an era would find it dead too.
    local policy = "command_timeout = 300, backoff = 10, " .. engines.NO_POLLING
    local engine = connect(policy, engines.without_era(proxy))
    local _, events = engines.hold(engine, "idle", { lease = "1h" })
    local door = assert(engines.connect(redis):acquire("door", { lease = "1h" }))
    local waiter = engines.start_waiting(engine, "door")
    engines.await_subscribers(redis, "door", 1)
    proxy:on_request { match = "replication", drop = "replies" }
    engines.await_event(engine, events, "recovered")
    proxy:on_request { match = "PING", drop = "replies" }
    support.wait_until(function()
      return proxy:hits() == 2
    end, "the subscriber's ping")
    assert(door:release())
    assert(waiter.answer())
  end)

  it("follows the backoff, but tries sooner for a request", function()
    local engine = connect 'backoff = "1h", command_timeout = 1000'
    proxy:refuse()
    proxy:cut()
    local _, refusal, detail = engine:try "door"
    assert.equal("unavailable", refusal)
    assert.matches("127.0.0.1:" .. proxy.port, detail, 1, true)
    proxy:heal()
    assert(engine:acquire("door", { wait = "20s" }))
    assert.is_true(proxy:connections() < 12)
  end)

  it("is not judged silent after this process has stalled", function()
    local child = support.spawn_lua(
      [[
      io.stdout:setvbuf "line"
      local engine = assert(require("leasedog").connect {
        url = arg[1], log = print, policy_source = "return { command_timeout = 1000 }",
      })
      print "asking"
      assert(engine:acquire("door", { wait = "20s" }))
      engine:close()]],
      { args = { proxy.url } }
    )
    proxy:on_request { match = "door", delay = "replies", ms = 300 }
    support.wait_until(function()
      return redis:call("EXISTS", "door") == 1 or not child:is_running()
    end, "the request")
    child:pause()
    support.sleep(1500)
    child:resume()
    child:succeed()
    assert.not_matches("disconnected", child:stdout())
  end)

  it("takes the subscriber along when it finds another server at the address", function()
    local engine, successor = connect(engines.NO_POLLING), support.start_redis()
    local door = assert(engines.connect(successor):acquire("door", { lease = "1h" }))
    proxy:retarget(successor)
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    local waiter = engines.start_waiting(engine, "door")
    engines.await_subscribers(successor, "door", 1)
    assert(door:release())
    assert(waiter.answer())
  end)

  it("keeps an endless wait going through garbage in a later handshake", function()
    local engine = connect "backoff = 10"
    proxy:on_request { match = "HELLO", answer = "garbage\r\n", times = 3 }
    proxy:cut()
    assert(engine:acquire("door", { wait = "20s" }))
    assert.equal(3, proxy:hits())
  end)

  it("keeps working, on the same connections, while it is slow", function()
    local engine = connect "lease = 6000, renew_ratio = 0.05"
    local _, events = engines.hold(engine, "door")
    local connection_count = proxy:connections()
    proxy:delay(150)
    engines.await_calls(redis, "hexists", 4)
    engine:dispatch()
    assert.same({}, events)
    assert.equal(connection_count, proxy:connections())
  end)

  it("is dropped on READONLY, in either of its forms", function()
    local engine = connect "backoff = 10"
    for i, answer in ipairs {
      "-READONLY You can't write against a read only replica.\r\n",
      "-ERR Error running script (call to f_1): @user_script:9: -READONLY You can't write\r\n",
    } do
      local connection_count = proxy:connections()
      proxy:on_request { match = "door" .. i, answer = answer }
      assert(engine:acquire("door" .. i, { wait = "20s" }))
      assert.is_true(proxy:connections() > connection_count)
    end
  end)
end)

describe("a try while Redis is known to be down", function()
  -- With these, a try that waited for the next planned attempt would outlast the test.
  local PATIENT = 'backoff = "1h", command_timeout = "1h"'

  local function outcome_of_try(engine)
    return select(2, engines.start_waiting(engine, "door", { wait = 0 }).answer())
  end

  it("does not wait out the backoff, and finds Redis once it is back", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis, PATIENT)
    redis:stop()
    for _ = 1, 50 do
      assert.equal("unavailable", outcome_of_try(engine))
    end
    -- A dial that met the server as it died was reset instead.
    support.wait_until(function()
      local _, detail = outcome_of_try(engine)
      return detail:find "Connection refused", detail
    end, "the cause")
    redis:restart()
    support.wait_until(function()
      return outcome_of_try(engine) == nil
    end, "a grant")
  end)

  it("gives the cause of a dial that has just timed out, without waiting for another", function()
    local proxy = support.start_proxy(support.start_redis())
    proxy:black_hole()
    local log = {}
    local engine = engines.connect(proxy, "command_timeout = 1500", {
      wait = false,
      log = function(_, message)
        table.insert(log, message)
      end,
    })
    engines.await_event(engine, log, "no reply")
    for _ = 1, 20 do
      assert.equal(log[1], select(2, outcome_of_try(engine)))
    end
    assert.is_true(proxy:connections() <= 3)
  end)
end)
