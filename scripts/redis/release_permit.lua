-- Returns permits. Arguments: id, cooldown.
local batch = require("lib.batch")
local counter = require("lib.counter")
local permits = require("lib.permits")
local rows = require("lib.rows")

return rows.each(permits.KEY_NAMES, 2, function(row, keys, id, cooldown_ms)
  if redis.call("ZREM", keys.in_use, id) == 0 then
    batch.answer(row, batch.GONE)
  elseif cooldown_ms ~= "0" then
    -- Under another id, which a late renewal or release cannot find.
    permits.lease(keys, "cooldown" .. string.sub(redis.sha1hex(id), 1, 8), cooldown_ms)
    permits.wake(keys, 1)
  elseif counter.read(keys.lock) then -- if it was deleted, the next acquire counts afresh
    local free_count = redis.call("INCRBY", keys.lock, 1)
    local listener_count = free_count > 0 and permits.wake(keys, free_count) or 0
    -- With enough for all, nobody need stand back.
    batch.answer(row, batch.OK, free_count <= listener_count and listener_count or 0)
  end
end)
