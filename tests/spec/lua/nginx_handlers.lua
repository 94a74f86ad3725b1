-- Runs inside nginx, for nginx_spec.lua. A failed assertion is a 500 and a line in the log.
-- luacheck: std ngx_lua
local resty_lock = require "resty.leasedog"

local handlers = {}
local locking, finished = 0, 0

local function expect(outcome, value, actual)
  assert(value == nil and actual == outcome, ("expected %s, got %s"):format(outcome, actual))
end

function handlers.lock(arguments)
  locking, ngx.ctx.is_counted = locking + 1, true
  local lock = resty_lock:new("test", { timeout = tonumber(arguments.timeout) or 20 })
  local elapsed, outcome = lock:lock(arguments.key)
  while arguments.gate and not ngx.shared.gates:get(arguments.gate) do
    ngx.sleep(0.01)
  end
  ngx.print(elapsed and "unlocked " .. tostring(lock:unlock()) or outcome)
end

function handlers.shape()
  local lock = resty_lock:new("test", { exptime = 10, step = 0.01, ratio = 2, max_step = 1 })
  expect("unlocked", lock:unlock())
  expect("unlocked", lock:expire())
  expect("nil key", lock:lock(nil))
  assert(lock:lock(42) >= 0 and lock:is_held() and lock:token():find "^%d+$")
  expect("locked", lock:lock "other")
  expect("timeout", resty_lock:new("test", { timeout = 0 }):lock "42")
  expect("invalid", resty_lock:new("test"):lock "42")
  assert(resty_lock:new("test", { timeout = 0 / 0 }) == nil)
  local light_thread = ngx.thread.spawn(function()
    return resty_lock:new("test"):wait_for_release(42)
  end)
  assert(lock:expire(20) == true and lock:unlock() == 1)
  assert(select(2, ngx.thread.wait(light_thread)) > 0)
  assert(lock:lock "again" and lock:expire(0.01))
  ngx.sleep(0.05)
  expect("lost", lock:unlock())
  assert(lock:lock "cool" and lock:unlock(60) == 1)
  expect("timeout", resty_lock:new("test", { timeout = 0 }):lock "cool")
  ngx.print "done"
end

function handlers.engine()
  local engine, was_called = resty_lock.engine(), false
  assert(engine:with_lock("door", function(lock)
    return engine:inspect("door").holders[1].token == lock:token()
  end))
  engine:acquire_async("gate", function(lock)
    was_called = lock:release() and not pcall(engine.acquire, engine, "door")
  end)
  repeat
    assert(engine:sleep(5))
  until was_called
  assert(not pcall(engine.spawn, engine, print))
  ngx.print "done"
end

-- Were each wait ended only by the pump's heartbeat, this would outlast the spec's patience.
function handlers.many()
  local lock = resty_lock:new "test"
  for _ = 1, 500 do
    assert(lock:lock "door" and lock:unlock())
  end
  ngx.print "done"
end

function handlers.max_hold(arguments)
  local lock = resty_lock:new("test", { exptime = tonumber(arguments.exptime) })
  assert(lock:lock "door" and lock:unlock())
  ngx.print(resty_lock.engine():describe_policy "json")
end

function handlers.forget(arguments)
  assert(resty_lock:new("test", { exptime = tonumber(arguments.exptime) }):lock "forgotten")
  collectgarbage()
  ngx.print "locked"
end

function handlers.hold_for_good()
  assert(resty_lock.engine():acquire "for-good")
  ngx.print "held"
end

function handlers.unlock_in_log_phase()
  ngx.ctx.lock = resty_lock:new "test"
  assert(ngx.ctx.lock:lock "late")
  ngx.print "locked"
end

function handlers.log_phase()
  finished = finished + (ngx.ctx.is_counted and 1 or 0)
  local lock = ngx.ctx.lock
  if lock then
    assert(lock:is_held() and lock:unlock() == 1)
    lock:lock "later"
  end
end

function handlers.open_gate()
  ngx.shared.gates:set("open", true)
end

function handlers.pid()
  ngx.print(ngx.worker.pid())
end

function handlers.locking()
  ngx.print(locking)
end

function handlers.finished()
  ngx.print(finished)
end

return handlers
