-- Telling a semaphore from other data, before anything is written.
-- Commands: PTTL SET ZCARD ZRANGE
local counter = require("lib.counter")

local semaphore = { KEY_NAMES = { "lock", "in_use", "mark" } }

local ID_BYTES, UNMARKED_SAMPLE_COUNT = 16, 128

---@class Semaphore
---@field free_count number|false false if there is no counter
---@field used_count integer
---@field first_lapse_ms? number
---@field is_marked boolean

---@param keys table<string, string>
---@return Semaphore? found which may be any counter, unless it is marked or has permits in use
---@return string? problem
function semaphore.read(keys)
  local free_count = counter.read(keys.lock)
  if free_count == nil or free_count and redis.call("PTTL", keys.lock) ~= -1 then
    return nil, "the key is not a semaphore, which is a count that never expires"
  end
  local form = counter.form(keys.mark, free_count)
  local last_rank = form == "permits" and 0 or UNMARKED_SAMPLE_COUNT - 1
  local earliest = redis.call("ZRANGE", keys.in_use, 0, last_rank, "WITHSCORES")
  for at = 1, #earliest, 2 do
    if #earliest[at] ~= ID_BYTES then
      return nil, "its :timeout key holds something other than permits"
    end
  end
  if form == "latch" and not earliest[1] then
    return nil, "the name is in use as a latch"
  end
  return {
    free_count = free_count,
    used_count = earliest[1] and redis.call("ZCARD", keys.in_use) or 0,
    first_lapse_ms = tonumber(earliest[2] or ""),
    is_marked = form == "permits",
  }
end

---@param keys table<string, string>
function semaphore.mark(keys)
  redis.call("SET", keys.mark, "permits")
end

return semaphore
