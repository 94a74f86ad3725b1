-- Game servers: a crashed shard's players can move within seconds, and a shard whose main loop
-- hangs gives up its locks. Call engine:progress() once a tick to arm stall_limit.

---@type leasedog.Policy
return {
  lease = "5s",
  renew_ratio = 1 / 4,
  retry_interval = "250ms",
  command_timeout = "500ms",
  stall_limit = "10s",

  backoff = function(lock)
    return math.min(20 * 2 ^ lock.attempt, 500) * (0.5 + math.random() / 2)
  end,
}
