-- Makes a semaphore's free and used permits add up to its total again. Arguments: the total.
-- Answer: OK, with how many are free and how many in use; or GONE if there is no such semaphore.
-- Commands: SET
local acl_refusal = require("lib.acl_refusal")
local batch = require("lib.batch")
local permits = require("lib.permits")
local rows = require("lib.rows")
local semaphore = require("lib.semaphore")

local refusal = acl_refusal(function(may, key)
  return may("SET", key, "1")
end)
if refusal then
  return refusal
end

return rows.each(semaphore.KEY_NAMES, 1, function(row, keys, total)
  local found, problem = semaphore.read(keys)
  if not found then
    return rows.refuse(row, problem --[[@as string]])
  elseif not found.free_count and found.used_count == 0 then
    return batch.answer(row, batch.GONE)
  elseif not found.is_marked and found.used_count == 0 and found.free_count > total + 0 then
    -- Losing the set can only leave a semaphore with too few.
    return rows.refuse(row, "the key counts more than that total, and may be any counter")
  end
  local free_count = total - found.used_count
  permits.write_despite_full_memory(keys.in_use)
  semaphore.mark(keys)
  redis.call("SET", keys.lock, string.format("%.0f", free_count))
  if free_count > 0 then
    permits.wake(keys, free_count)
  end
  batch.answer(row, batch.OK, free_count, found.used_count)
end)
