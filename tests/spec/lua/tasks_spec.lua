local Timers = require "leasedog.timers"
local engines = require "support.engines"
local fixture = require "spec.lua.fixture"
local support = require "support"

local outcome, raised = fixture.outcome, fixture.raised

describe("tasks", function()
  local redis, engine

  before_each(function()
    redis = support.start_redis { expect_clean = true }
    engine = engines.connect(redis)
  end)

  it("take turns under one lock, in order, with rising tokens", function()
    local order, inside, last_token = {}, 0, 0
    for index = 1, 20 do
      engine:spawn(function(own_index)
        assert(engine:with_lock("door", function(lock)
          inside = inside + 1
          engine:sleep(1)
          assert(inside == 1 and lock:token_number() > last_token)
          inside, last_token = 0, lock:token_number()
          table.insert(order, own_index)
        end))
      end, index)
    end
    engine:run()
    for index = 1, 20 do
      assert.equal(index, order[index])
    end
  end)

  it("release what they hold when they end or fail", function()
    engine:spawn(function()
      assert(engine:acquire("a", { owner = "me" }))
      assert(engine:acquire("a", { owner = "me" }))
    end)
    engine:spawn(function()
      assert(engine:acquire "b")
      error "broken task"
    end)
    assert.matches("broken task.*stack traceback", raised(engine.run, engine))
    engine:run()
    engines.await_free(redis, "a")
    engines.await_free(redis, "b")
  end)

  it("wait for the script's lock, but not for their own", function()
    local lock, second = assert(engine:acquire "door"), nil
    engine:spawn(function()
      assert(engine:acquire "door")
      second = outcome(engine:acquire "door")
    end)
    engine:sleep(5)
    lock:release()
    engine:run()
    assert.equal("invalid", second)
  end)

  it("cannot starve I/O by yielding in a loop", function()
    local is_done = false
    for _, pause in ipairs { coroutine.yield, function() engine:sleep(0) end } do
      engine:spawn(function()
        repeat
          pause()
        until is_done
      end)
    end
    engine:spawn(function()
      is_done = assert(engine:acquire "door"):is_held()
    end)
    engine:run()
    assert.is_true(is_done)
  end)

  it("tell a host's loop when they are next due", function()
    assert.is_nil(engine:timeout_ms())
    engine:spawn(engine.sleep, engine, "1h")
    assert.equal(0, engine:timeout_ms())
    engine:dispatch()
    assert.is_true(engine:timeout_ms() > 3500 * 1000)
  end)

  it("are woken by a close, and then cannot spin", function()
    local outcomes = {}
    assert(engines.connect(redis):acquire "door")
    engine:spawn(function()
      while true do
        table.insert(outcomes, outcome(engine:acquire "door"))
        engine:sleep(0)
      end
    end)
    engine:spawn(function()
      table.insert(outcomes, outcome(engine:sleep(math.huge)))
    end)
    engine:spawn(engine.close, engine)
    engine:run()
    assert.same({ "closed", "closed" }, outcomes)
    assert.equal("closed", outcome(engine:spawn(print)))
  end)

  it("can be 20,000 at once, and leave no request behind", function()
    local released = 0
    for index = 1, 20000 do
      engine:spawn(function()
        assert(assert(engine:acquire("lock" .. index)):release { wait = true })
        released = released + 1
      end)
    end
    engine:run()
    assert.equal(20000, released)
    assert.equal(engine._loop.highest_number, engine._loop.free_count)
  end)

  for _, lock_state in ipairs { "free", "taken" } do
    it("cannot wait where they cannot yield, with the lock " .. lock_state, function()
      local messages = {}
      local function attempt()
        table.insert(messages, raised(engine.acquire, engine, "door"))
      end
      if lock_state == "taken" then
        assert(engines.connect(redis):acquire "door")
      end
      engine:spawn(function()
        string.gsub("x", ".", attempt)
        coroutine.wrap(attempt)()
      end)
      engine:run()
      engine:acquire_async("gate", attempt)
      engine:run()
      assert.matches("cannot wait here: a task cannot yield across a C function", messages[1])
      assert.matches("cannot wait in a coroutine that a task made", messages[2])
      assert.matches("cannot wait inside a callback", messages[3])
      assert.equal(lock_state == "taken" and 1 or 0, redis:call("EXISTS", "door"))
    end)
  end

  it("leave a script's own coroutines to block", function()
    assert.is_true(coroutine.wrap(function()
      return engine:acquire("door"):is_held()
    end)())
  end)

  describe("and callbacks that fail", function()
    it("are all reported, after the rest have run", function()
      local has_run = false
      engine:spawn(error, "first")
      engine:spawn(error, "second")
      engine:spawn(function()
        has_run = true
      end)
      assert.matches("2 callbacks or tasks failed.*first.*second", raised(engine.run, engine))
      assert.is_true(has_run)
    end)

    it("cancel the wait that they unwind through", function()
      local rival, problem = engines.connect(redis), {}
      local lock = assert(rival:acquire "door")
      engine:acquire_async("gate", function()
        error(problem)
      end)
      assert.equal(problem, raised(engine.acquire, engine, "door"))
      lock:release()
      assert(engine:acquire "door") -- would queue behind a request that was left alive
    end)

    it("go to on_error if there is one", function()
      local problems = {}
      local quiet = engines.connect(redis, nil, {
        on_error = function(problem)
          table.insert(problems, problem)
        end,
      })
      quiet:acquire_async("gate", function()
        error "broken callback"
      end)
      quiet:run()
      assert.matches("broken callback", problems[1])
    end)

    it("are raised by close, which still closes", function()
      assert(engine:acquire("door", { on_lost = function() error "broken on_lost" end }))
      assert.matches("broken on_lost", raised(engine.close, engine))
      assert.equal(0, redis:call("EXISTS", "door"))
    end)
  end)
end)

describe("the timer heap", function()
  it("fires what is left in order, whatever is added and removed", function()
    math.randomseed(20)
    local timers, all, fired, expected = Timers.new(), {}, {}, {}
    local function fire(timer)
      table.insert(fired, timer.key)
    end
    for index = 1, 2000 do
      local due_ms = math.random(100)
      all[index] = { key = due_ms * 10000 + index, fire = fire }
      timers:add(all[index], due_ms)
      if math.random(3) == 1 then
        local victim = all[math.random(index)]
        timers:remove(victim)
        victim.is_removed = true
      end
    end
    for _, timer in ipairs(all) do
      expected[#expected + 1] = not timer.is_removed and timer.key or nil
    end
    table.sort(expected)
    timers:fire_due(100, math.huge)
    assert.same(expected, fired)
  end)
end)
