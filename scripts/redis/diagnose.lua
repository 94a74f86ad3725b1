-- What only a script can find out for the doctor. Its one row has the token counter as its key.
--
-- Arguments: a channel, on which it sends a wake-up.
-- Answer: the server's time in microseconds, or 0 if that is denied; the token counter; and two
-- lines of commands that the ACL denies: those that locks need, and those that they can do without.

local batch = require("lib.batch")
local clock = require("lib.clock")
local rights = require("lib.rights")
local wake = require("lib.wake")

local USEFUL = {
  "PING", "INFO", "WAIT 1 1", "COPY K K", "PUBSUB NUMSUB", "SCAN 0", "TYPE K", "STRLEN K", "DEL K",
  "INCRBY K 1", "RENAME K K", "HGET K 1", "HLEN K", "HKEYS K", "HVALS K", "HSTRLEN K 1",
  "HSCAN K 0", "HRANDFIELD K", "LINDEX K 0", "LLEN K", "LPOP K", "LRANGE K 0 0", "LREM K 0 1",
  "RPUSH K 1", "ZADD K 1 1", "ZCARD K", "ZRANGE K 0 0", "ZREM K 1", "ZREMRANGEBYSCORE K 0 0",
  "ZSCAN K 0", "ZSCORE K 1",
}

---@param calls string[]
---@return string rules as ACL SETUSER takes them
local function missing(calls)
  return (table.concat(rights.denied(calls, KEYS[1]), " "):lower():gsub("%S+", "+%0"))
end

return batch.each_run(1, function(row, _, argument)
  local now_us, is_servers = clock.now_us()
  local counter = redis.pcall("GET", KEYS[1])
  wake(ARGV[argument], "0")
  local rules = missing(rights.NEEDED) .. "\n" .. missing(USEFUL)
  batch.answer(row, batch.OK, is_servers and now_us or 0, tonumber(counter or 0) or 0, rules)
end)
