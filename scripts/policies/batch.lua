-- Long jobs: losing a lock costs hours of work, and waiting costs little. The lease outlasts a
-- restart or a failover of Redis.

---@type leasedog.Policy
return {
  lease = "5m",
  renew_ratio = 1 / 10,
  retry_interval = "10s",
  command_timeout = "10s",

  backoff = function(lock)
    return math.min(250 * 2 ^ lock.attempt, 10000) * (0.5 + math.random() / 2)
  end,
}
