-- Frees write locks, or ends the wait for them. If the writer's owner also reads, the lock becomes
-- a read lock. Arguments: field, cooldown.
-- Commands: HDEL HSET ZREM
local answer_missing = require("lib.answer_missing")
local batch = require("lib.batch")
local departures = require("lib.departures")
local hash_lock = require("lib.hash_lock")
local names = require("lib.names")
local read_write = require("lib.read_write")
local rows = require("lib.rows")
local waiters = require("lib.waiters")

local function stop_waiting(keys, field)
  if redis.call("ZREM", keys.writers, field) == 1 and not waiters.left_ms(keys.writers) then
    read_write.wake(keys.lock, read_write.WAKE_ALL)
  end
end

return rows.each(read_write.WRITER_KEY_NAMES, 2, function(row, keys, field, cooldown_ms)
  if hash_lock.call("HDEL", keys.lock, field) ~= 1 then
    answer_missing(row, keys.lock)
    return stop_waiting(keys, field)
  end
  if departures.settle(keys.lock, math.huge) ~= "removed" then
    redis.call("HSET", keys.lock, "mode", "read")
    if cooldown_ms ~= "0" then
      departures.cool_down_as_reader(keys.lock, cooldown_ms)
    end
  elseif cooldown_ms ~= "0" then
    local writer = names.COOLDOWN_OWNER .. names.WRITER_SUFFIX
    read_write.grant_write(keys.lock, writer, "t0", cooldown_ms)
  end
  batch.answer(row, batch.OK, read_write.wake(keys.lock, read_write.WAKE_ALL))
end)
