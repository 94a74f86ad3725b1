-- What only a script can find out for the doctor. Its one row has the token counter as its key.
--
-- Arguments: a channel, on which it sends a wake-up.
-- Answer: the server's time in microseconds, or 0 if that is denied; the token counter; and two
-- lines of commands that the ACL denies: those that locks need, and those that they can do without.

local batch = require("lib.batch")
local clock = require("lib.clock")
local rights = require("lib.rights")
local wake = require("lib.wake")

---@param calls string[]
---@return string rules as ACL SETUSER takes them
local function missing(calls)
  return (table.concat(rights.denied(calls, KEYS[1]), " "):lower():gsub("%S+", "+%0"))
end

return batch.each_run(1, function(row, _, argument)
  local now_us, is_servers = clock.now_us()
  local counter = redis.pcall("GET", KEYS[1])
  wake(ARGV[argument], "0")
  local rules = missing(rights.NEEDED) .. "\n" .. missing(rights.USEFUL)
  batch.answer(row, batch.OK, is_servers and now_us or 0, tonumber(counter or 0) or 0, rules)
end)
