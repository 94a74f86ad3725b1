-- OK if nobody holds the lock. Keys: the lock.
local batch = require("lib.batch")
local hash_lock = require("lib.hash_lock")

for row, key in ipairs(KEYS) do
  local left_ms = redis.call("PTTL", key)
  if left_ms == -1 then
    hash_lock.refuse_data(row)
  elseif left_ms ~= -2 then
    batch.answer(row, batch.BUSY, left_ms)
  end
end
return batch.reply
