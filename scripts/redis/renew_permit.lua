-- Prolongs permits. Arguments: id, lease (0 only checks).
local batch = require("lib.batch")
local permits = require("lib.permits")
local rows = require("lib.rows")

permits.write_despite_full_memory(KEYS[2])

return rows.each(permits.KEY_NAMES, 2, function(row, keys, id, lease_ms)
  if not permits.is_live(keys, id) then
    batch.answer(row, batch.GONE)
  elseif lease_ms ~= "0" then
    permits.lease(keys, id, lease_ms)
  end
end)
