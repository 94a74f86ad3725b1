-- Prolongs exclusive locks. Keys: the lock. Arguments: field, lease (0 only checks).
-- Commands: HEXISTS
local answer_missing = require("lib.answer_missing")
local batch = require("lib.batch")
local hash_lock = require("lib.hash_lock")
local leases = require("lib.leases")

local KEYS, try = KEYS, redis.pcall

return batch.each_run(2, function(first_row, last_row, at)
  local field, lease_ms = ARGV[at], ARGV[at + 1]
  for row = first_row, last_row do
    local key = KEYS[row]
    -- Asking again tells a key of another type from an error that concerns the whole call.
    if try("HEXISTS", key, field) ~= 1 and hash_lock.call("HEXISTS", key, field) ~= 1 then
      answer_missing(row, key)
    elseif lease_ms ~= "0" then
      leases.prolong(key, lease_ms)
    end
  end
end)
