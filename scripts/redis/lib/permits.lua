-- The form of Redisson's RPermitExpirableSemaphore: a counter of free permits, and a sorted set of
-- the 16-byte ids of those in use, scored with the time at which each lapses.
-- Commands: INCRBY ZADD ZREMRANGEBYSCORE ZSCORE
local clock = require("lib.clock")
local counter = require("lib.counter")
local names = require("lib.names")
local tagged = require("lib.tagged")
local wake = require("lib.wake")

local permits = { KEY_NAMES = { "lock", "in_use" } }

local MAX_MESSAGE = 2 ^ 31 - 1

---@param keys table<string, string>
---@param id string
---@return boolean
function permits.is_live(keys, id)
  return (redis.call("ZSCORE", keys.in_use, id) or 0) - clock.now_ms() > 0
end

---A server that is out of memory refuses ZADD or SET as a script's first write, but lets a script
---go on once it has begun. So one that takes no more memory begins by removing nothing.
---@param in_use_key string
function permits.write_despite_full_memory(in_use_key)
  redis.pcall("ZREMRANGEBYSCORE", in_use_key, 1, 0)
end

---Adds a permit to the set, or prolongs it. As for a key, this never shortens and always writes.
---@param keys table<string, string>
---@param id string
---@param lease_ms string
function permits.lease(keys, id, lease_ms)
  local lapses_ms = clock.now_ms() + 1 + lease_ms -- now_ms rounds down
  local earlier_ms = redis.call("ZSCORE", keys.in_use, id) or 0
  redis.call("ZADD", keys.in_use, math.max(lapses_ms, earlier_ms + 1), id)
end

---@param keys table<string, string>
---@param free_count number
---@return integer listeners
function permits.wake(keys, free_count)
  local message = string.format("%.0f", math.max(1, math.min(free_count, MAX_MESSAGE)))
  return wake(names.PERMIT_CHANNEL .. tagged(keys.lock), message)
end

---Counts back in a permit that has left the set. If the counter was deleted, the next acquire
---counts afresh.
---@param keys table<string, string>
---@return number? free_count
---@return integer? listeners
function permits.count_in(keys)
  if counter.read(keys.lock) then
    local free_count = redis.call("INCRBY", keys.lock, 1)
    return free_count, free_count > 0 and permits.wake(keys, free_count) or 0
  end
end

return permits
