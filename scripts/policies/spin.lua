-- For a Redis without pub/sub, where nothing wakes a waiter: it asks again after 1 ms, then
-- doubles the pause up to 128 ms, like Redisson's spin lock.

---@type leasedog.Policy
return {
  retry_interval = function(lock)
    return math.min(2 ^ (lock.attempt - 1), 128) * (0.75 + math.random() / 4)
  end,
}
