-- Frees read locks, or ends the wait for them. Arguments: field, cooldown.
-- Commands: DEL HDEL PTTL ZREM
local answer_missing = require("lib.answer_missing")
local departures = require("lib.departures")
local hash_lock = require("lib.hash_lock")
local read_write = require("lib.read_write")
local rows = require("lib.rows")
local waiters = require("lib.waiters")

local function stop_waiting(keys, field)
  redis.call("ZREM", keys.readers, field)
  if redis.call("ZREM", keys.invited, field) == 1 and not waiters.left_ms(keys.invited) then
    read_write.wake(keys.lock, read_write.WAKE_ONE)
  end
end

local longest_departed_ms = {}

local reply = rows.each(read_write.READER_KEY_NAMES, 2, function(row, keys, field, cooldown_ms)
  local left_ms = redis.call("PTTL", keys.hold)
  redis.call("DEL", keys.hold)
  if hash_lock.call("HDEL", keys.lock, field) ~= 1 then
    answer_missing(row, keys.lock)
    return stop_waiting(keys, field)
  end
  if left_ms < 0 then
    answer_missing(row, keys.lock)
  elseif cooldown_ms ~= "0" then
    departures.cool_down_as_reader(keys.lock, cooldown_ms)
  end
  -- A hold key that is gone may have been deleted, with any amount of its lease left.
  longest_departed_ms[keys.lock] =
    math.max(left_ms < 0 and math.huge or left_ms, longest_departed_ms[keys.lock] or 0)
end)

departures.settle_reads(longest_departed_ms)
return reply
