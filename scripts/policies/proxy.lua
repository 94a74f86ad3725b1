-- Proxies and caches: a lock covers one request. Leases are short, and a handler that never
-- releases its lock stops being renewed after a minute.

---@type leasedog.Policy
return {
  lease = "3s",
  retry_interval = "100ms",
  command_timeout = "300ms",
  max_hold = "1m",

  backoff = function(lock)
    return math.min(10 * 2 ^ lock.attempt, 300) * (0.5 + math.random() / 2)
  end,
}
