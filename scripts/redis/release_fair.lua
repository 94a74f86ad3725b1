-- Frees fair locks, or leaves their queues. Arguments: field, cooldown.
local fair_queue = require("lib.fair_queue")
local hash_lock = require("lib.hash_lock")
local rows = require("lib.rows")

local function wake_head(keys)
  local head = fair_queue.head(keys)
  if head then
    fair_queue.wake(keys, head)
  end
end

return rows.each(fair_queue.KEY_NAMES, 2, function(row, keys, field, cooldown_ms)
  if hash_lock.call("HDEL", keys.lock, field) ~= 1 then
    hash_lock.answer_missing(row, keys.lock)
    if fair_queue.remove(keys, field) and redis.call("EXISTS", keys.lock) == 0 then
      wake_head(keys)
    end
    return
  end
  if cooldown_ms ~= "0" then
    hash_lock.grant(keys.lock, "ld:cooldown", "t0", cooldown_ms)
  end
  wake_head(keys)
  fair_queue.wake(keys) -- for those who watch the name
end)
