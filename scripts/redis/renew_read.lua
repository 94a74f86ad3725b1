-- Prolongs read locks: each reader's own hold key, and nobody else's. Arguments: field, lease (0
-- only checks).
-- Commands: HEXISTS PEXPIRE PTTL
local answer_missing = require("lib.answer_missing")
local hash_lock = require("lib.hash_lock")
local leases = require("lib.leases")
local rows = require("lib.rows")

return rows.each({ "lock", "hold" }, 2, function(row, keys, field, lease_ms)
  local left_ms = redis.call("PTTL", keys.hold)
  if left_ms < 0 or hash_lock.call("HEXISTS", keys.lock, field) ~= 1 then
    return answer_missing(row, keys.lock)
  end
  if lease_ms ~= "0" then
    leases.prolong(keys.hold, lease_ms)
  end
  -- Even a mere check does this, because a Java reader's renewal may have cut the hash's TTL.
  redis.call("PEXPIRE", keys.lock, math.max(left_ms, lease_ms + 0, 1), "GT")
end)
