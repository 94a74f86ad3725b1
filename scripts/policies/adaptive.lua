-- For mixed work. A young lock has a short lease, so a crash frees it soon; one that has been held
-- for long has more to lose, and gets a longer one. A slow network brings renewals forward.

local function clamp(value, least, most)
  return math.max(least, math.min(value, most))
end

---@type leasedog.Policy
return {
  -- Half the time held so far, from 5 s to 2 min.
  lease = function(lock)
    return clamp(lock.held_ms / 2, 5000, 120000)
  end,

  -- Half way through the lease on a quick link, earlier by ten round trips on a slow one.
  renew_ratio = function(lock)
    return clamp(0.5 - 10 * lock.rtt_ms / lock.lease_ms, 0.1, 0.5)
  end,
}
