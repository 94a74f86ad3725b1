-- What the Lua module costs, on a private Redis over loopback TCP: make bench-lua
-- Every pair is on a name of its own task, and every release is confirmed by Redis.
local cleanup = require "support.cleanup"
local leasedog = require "leasedog"
local support = require "support"

local RUN_MS = 2000
local CONFIRMED = { wait = true }

local function lock_and_unlock(engine, name)
  assert(assert(engine:acquire(name)):release(CONFIRMED))
end

local function repeat_for_a_while(step)
  local started_ms, count = leasedog.now_ms(), 0
  repeat
    step()
    count = count + 1
  until leasedog.now_ms() - started_ms > RUN_MS
  return count
end

local function one_at_a_time(engine, redis)
  local client = support.connect_redis { port = redis.port }
  local ping_us = RUN_MS * 1000 / repeat_for_a_while(function()
    client:call "PING"
  end)
  local pair_us = RUN_MS * 1000 / repeat_for_a_while(function()
    lock_and_unlock(engine, "door")
  end)
  local text = "blocking, one at a time: %.1f us a pair; two PINGs take %.1f us"
  print(text:format(pair_us, 2 * ping_us))
end

local function in_flight(engine, task_count)
  local pair_count, started_ms, cpu_s = 0, leasedog.now_ms(), os.clock()
  for index = 1, task_count do
    engine:spawn(function()
      local name = "lock:" .. index
      repeat
        lock_and_unlock(engine, name)
        pair_count = pair_count + 1
      until leasedog.now_ms() - started_ms > RUN_MS
    end)
  end
  engine:run()
  local rate = pair_count / (leasedog.now_ms() - started_ms) * 1000
  local text = "%d tasks in flight: %.0f pairs/s, at %.2f us of this process's CPU a pair"
  print(text:format(task_count, rate, (os.clock() - cpu_s) * 1e6 / pair_count))
end

local function burst(engine, task_count)
  collectgarbage()
  local started_ms, cpu_s = leasedog.now_ms(), os.clock()
  for index = 1, task_count do
    engine:spawn(lock_and_unlock, engine, "lock:" .. index)
  end
  engine:run()
  local task_us = (leasedog.now_ms() - started_ms) * 1000 / task_count
  local text = "%d tasks of one pair each: %.1f us a task, %.1f us of it this process's CPU"
  print(text:format(task_count, task_us, (os.clock() - cpu_s) * 1e6 / task_count))
end

local function garbage(engine, caller)
  local pair_count = 10000
  collectgarbage "stop"
  local before_kb = collectgarbage "count"
  for _ = 1, pair_count do
    lock_and_unlock(engine, "door")
  end
  local bytes = (collectgarbage "count" - before_kb) * 1024 / pair_count
  collectgarbage "restart"
  print(("garbage in a %s: %.0f bytes a pair"):format(caller, bytes))
end

cleanup.scoped(function()
  local redis = support.start_redis()
  local engine = assert(leasedog.connect(redis.url))
  one_at_a_time(engine, redis)
  in_flight(engine, 1024)
  garbage(engine, "script")
  engine:spawn(garbage, engine, "task")
  engine:run()
  for _, task_count in ipairs { 10000, 100000 } do
    burst(engine, task_count)
  end
  engine:close()
end)
