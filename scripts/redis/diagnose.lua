-- What only a script can find out for the doctor. Each row has the token counter as its key.
--
-- Arguments: a channel, on which it sends a wake-up.
-- Answer: the server's time in microseconds, or 0 if that is denied; the token counter; and three
-- lines of commands: those denied that locks need, those denied that they can do without, and those
-- that the ACL could not be asked about.
-- Commands: GET

local batch = require("lib.batch")
local clock = require("lib.clock")
local rights = require("lib.rights")
local rows = require("lib.rows")
local wake = require("lib.wake")

---@param calls string[]
---@param unchecked string[] gains the commands that the ACL could not be asked about
---@return string rules as ACL SETUSER takes them
local function missing(calls, unchecked)
  local denied, unknown = rights.denied(calls, KEYS[1])
  for _, command in ipairs(unknown) do
    unchecked[#unchecked + 1] = command
  end
  return (table.concat(denied, " "):lower():gsub("%S+", "+%0"))
end

return rows.each({ "counter" }, 1, function(row, keys, channel)
  local now_us, is_servers = clock.now_us()
  local counter = redis.pcall("GET", keys.counter)
  wake(channel, "0")
  local unchecked = {}
  local rules = missing(rights.NEEDED, unchecked) .. "\n" .. missing(rights.USEFUL, unchecked)
  rules = rules .. "\n" .. table.concat(unchecked, " ")
  batch.answer(row, batch.OK, is_servers and now_us or 0, tonumber(counter or 0) or 0, rules)
end)
