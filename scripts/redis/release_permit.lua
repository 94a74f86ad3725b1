-- Returns permits. Arguments: id, cooldown.
-- Commands: ZREM ZSCORE
local batch = require("lib.batch")
local permits = require("lib.permits")
local rows = require("lib.rows")

---Keeps the permit in use under another id, which a late renewal or release cannot find.
---@return boolean is_kept false if a copy of this release has taken that id already
local function cool_down(keys, id, cooldown_ms)
  local cooldown_id = "cooldown" .. string.sub(redis.sha1hex(id), 1, 8)
  local is_new = not redis.call("ZSCORE", keys.in_use, cooldown_id)
  permits.lease(keys, cooldown_id, cooldown_ms)
  return is_new
end

return rows.each(permits.KEY_NAMES, 2, function(row, keys, id, cooldown_ms)
  if redis.call("ZREM", keys.in_use, id) == 0 then
    batch.answer(row, batch.GONE)
  elseif cooldown_ms ~= "0" and cool_down(keys, id, cooldown_ms) then
    permits.wake(keys, 1)
  else
    local free_count, listener_count = permits.count_in(keys)
    -- With enough for all, nobody need stand back.
    batch.answer(row, batch.OK, free_count and free_count <= listener_count and listener_count or 0)
  end
end)
