-- Puts back permits. Arguments: those of lib/restoring.lua, and the semaphore's total (0: unknown).
-- A snapshot may have brought back other permits, and then the free count may fall below zero.
-- Commands: INCRBY ZSCORE
local batch = require("lib.batch")
local permits = require("lib.permits")
local restoring = require("lib.restoring")
local rows = require("lib.rows")
local semaphore = require("lib.semaphore")

permits.write_despite_full_memory(KEYS[2])

local function restore(row, keys, id, lease_ms, token, may_put_back, total)
  if not permits.is_live(keys, id) then
    local found = restoring.is_allowed(may_put_back) and semaphore.read(keys)
    if not found or not found.free_count and total == "0" then
      return batch.answer(row, batch.GONE)
    end
    local change = found.free_count and 0 or total - found.used_count
    redis.call("INCRBY", keys.lock, redis.call("ZSCORE", keys.in_use, id) and change or change - 1)
    semaphore.mark(keys)
  end
  permits.lease(keys, id, lease_ms)
  restoring.note_token(token)
end

return rows.each(semaphore.KEY_NAMES, 5, restore)
