-- Prolonging a key's lease.
-- Commands: PEXPIRE PTTL

local leases = {}

---Never shortens the TTL, since a request may arrive late. Always writes, since WAIT covers only
---what its own connection wrote, and a longer TTL may have come by another and be unconfirmed.
---@param key string
---@param lease_ms string
function leases.prolong(key, lease_ms)
  if redis.call("PEXPIRE", key, lease_ms, "GT") == 1 then
    return
  end
  local left_ms = redis.call("PTTL", key)
  if left_ms > 0 then
    redis.call("PEXPIRE", key, left_ms)
  end
end

return leases
