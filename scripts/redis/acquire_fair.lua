-- Takes fair locks, or keeps a place in their queues. Arguments: field, lease, label, and how long
-- the place lasts (0 does not queue).
local batch = require("lib.batch")
local fair_queue = require("lib.fair_queue")
local hash_lock = require("lib.hash_lock")
local row_token = require("lib.row_token")
local rows = require("lib.rows")

---@return boolean is_busy
local function take_if_first(row, keys, field, lease_ms, label)
  local head, left_ms, is_new_head = fair_queue.head(keys, field)
  if head and head ~= field then
    if is_new_head then
      fair_queue.wake(keys, head)
    end
    batch.answer(row, batch.BUSY, left_ms)
    return true
  end
  if head then
    fair_queue.remove(keys, field)
  end
  local token = row_token(keys.lock)
  hash_lock.grant(keys.lock, field, string.format("t%.0f", token) .. label, lease_ms)
  batch.answer(row, batch.OK, token)
  return false
end

return rows.each(fair_queue.KEY_NAMES, 4, function(row, keys, field, lease_ms, label, place_ms)
  local left_ms = redis.call("PTTL", keys.lock)
  local is_busy
  if left_ms == -2 then
    is_busy = take_if_first(row, keys, field, lease_ms, label)
  else
    is_busy = hash_lock.answer_taken(row, keys.lock, field, lease_ms, left_ms)
  end
  if is_busy and place_ms ~= "0" then
    fair_queue.join(keys, field, place_ms)
  end
end)
