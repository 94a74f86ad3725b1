-- Redisson's RCountDownLatch: a counter that is removed at zero. Arguments: the action, a count,
-- the request's id, and the time after which the request is void. Answer: the count, and the time.
--
-- A change is remembered until it is void, so it happens at most once, however late a copy arrives.
local batch = require("lib.batch")
local clock = require("lib.clock")
local counter = require("lib.counter")
local rows = require("lib.rows")
local waiters = require("lib.waiters")
local wake = require("lib.wake")

local OPENED, CLOSED = "0", "1"

local function announce(key, message)
  wake("redisson_countdownlatch__channel__{" .. key .. "}", message)
end

---@type table<string, fun(key: string, count: number|false, wanted: string): integer>
local changes = {}

function changes.set(key, count, wanted)
  if count and count > 0 then
    return batch.BUSY
  end
  redis.call("SET", key, wanted)
  announce(key, CLOSED)
  return batch.OK
end

function changes.delete(key, count)
  if not count then
    return batch.GONE
  end
  redis.call("DEL", key)
  announce(key, OPENED)
  return batch.OK
end

function changes.count_down(key, count)
  if count == 1 then
    changes.delete(key, count)
  elseif count and count > 1 then
    redis.call("INCRBY", key, -1)
  end
  return batch.OK
end

---@return integer code TAKEN if the request is void
local function change_once(keys, count, action, wanted, id, void_ms)
  for _, code in ipairs({ batch.OK, batch.BUSY, batch.GONE }) do
    if redis.call("ZSCORE", keys.requests, id .. code) then
      return code
    end
  end
  local left_ms = void_ms - clock.now_ms()
  if left_ms <= 0 then
    return batch.TAKEN
  end
  waiters.drop_dead(keys.requests)
  local code = changes[action](keys.lock, count, wanted)
  waiters.enrol(keys.requests, id .. code, left_ms)
  return code
end

return rows.each({ "lock", "permits", "requests" }, 4, function(row, keys, action, ...)
  local count = counter.read(keys.lock)
  if count == nil or count and (count < 0 or redis.call("PTTL", keys.lock) ~= -1) then
    return rows.refuse(row, "the key is not a latch, which is a count that never expires")
  elseif redis.call("EXISTS", keys.permits) == 1 then
    return rows.refuse(row, "the name is in use as a semaphore")
  elseif action == "watch" then
    return count and count > 0 and batch.answer(row, batch.BUSY, -1)
  end
  local code = changes[action] and change_once(keys, count, action, ...) or batch.OK
  batch.answer(row, code, counter.read(keys.lock) or 0, clock.now_ms())
end)
