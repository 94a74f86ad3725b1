-- Takes permits. Arguments: id, lease, and the semaphore's total (0: whatever it is).
local batch = require("lib.batch")
local clock = require("lib.clock")
local counter = require("lib.counter")
local permits = require("lib.permits")
local row_token = require("lib.row_token")
local rows = require("lib.rows")

---Nothing but its total tells an idle semaphore from any other counter, so a wrong one is refused.
---@return number? free_count
---@return string? problem
local function open(keys, total)
  local free_count, used_count = counter.read(keys.lock), redis.call("ZCARD", keys.in_use)
  if free_count == false and total == 0 then
    return nil, "there is no such semaphore yet; give its number of permits to create it"
  elseif free_count == false then
    return redis.call("INCRBY", keys.lock, total - used_count)
  elseif not free_count or redis.call("PTTL", keys.lock) ~= -1 then
    return nil, "the key is not a semaphore, which is a count that never expires"
  elseif total ~= 0 and free_count + used_count ~= total then
    local text =
      "the key counts %.0f permits, not %.0f; ask for that many, or change it with INCRBY"
    return nil, string.format(text, free_count + used_count, total)
  end
  -- Scripts are not rolled back, so a user who may not write the counter must fail before the set.
  return redis.call("INCRBY", keys.lock, 0)
end

local function next_lapse_ms(keys)
  local earliest_ms = redis.call("ZRANGE", keys.in_use, 0, 0, "WITHSCORES")[2]
  return earliest_ms and earliest_ms - clock.now_ms() or -1
end

return rows.each(permits.KEY_NAMES, 3, function(row, keys, id, lease_ms, total)
  local free_count, problem = open(keys, total + 0)
  if not free_count then
    return rows.refuse(row, problem)
  end
  local lapsed_count = redis.call("ZREMRANGEBYSCORE", keys.in_use, "-inf", clock.now_ms())
  if lapsed_count > 0 then
    free_count = redis.call("INCRBY", keys.lock, lapsed_count)
  end
  local is_resent = permits.is_live(keys, id)
  if not is_resent and free_count <= 0 then
    return batch.answer(row, batch.BUSY, next_lapse_ms(keys))
  end
  local token = row_token(keys.lock)
  permits.lease(keys, id, lease_ms)
  if not is_resent then
    free_count = redis.call("INCRBY", keys.lock, -1)
  end
  if lapsed_count > 0 and free_count > 0 then
    permits.wake(keys, free_count)
  end
  batch.answer(row, batch.OK, token, free_count)
end)
