-- What only a script can find out for the doctor. Its one row has the token counter as its key.
--
-- Arguments: a channel, on which it sends a wake-up.
-- Answer: the server's time in microseconds, or 0 if that is denied; the token counter; and two
-- lines of commands that the ACL denies: those that locks need, and those that they can do without.

local batch = require("lib.batch")
local clock = require("lib.clock")
local wake = require("lib.wake")

-- Each as a call that Redis would accept, with K for a key.
local NEEDED = {
  "GET K", "SET K 1", "DEL K", "EXISTS K", "TYPE K", "PTTL K", "PEXPIRE K 1",
  "HSET K f 1", "HGET K f", "HDEL K f", "HEXISTS K f",
}
local USEFUL = {
  "SCAN 0", "HLEN K", "HKEYS K", "HSTRLEN K f", "HSCAN K 0", "HRANDFIELD K", "STRLEN K",
  "PUBSUB NUMSUB", "INFO", "WAIT 1 1", "PING",
}

---@param calls string[]
---@return string
local function denied(calls)
  local names = {}
  for _, call in ipairs(calls) do
    local words = {}
    for word in call:gmatch("%S+") do
      words[#words + 1] = word == "K" and KEYS[1] or word
    end
    local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if not (is_known and is_allowed) then
      names[#names + 1] = "+" .. words[1]:lower()
    end
  end
  return table.concat(names, " ")
end

return batch.each_run(1, function(row, _, argument)
  local now_us, is_servers = clock.now_us()
  local counter = redis.pcall("GET", KEYS[1])
  wake(ARGV[argument], "0")
  local rights = denied(NEEDED) .. "\n" .. denied(USEFUL)
  batch.answer(row, batch.OK, is_servers and now_us or 0, tonumber(counter or 0) or 0, rights)
end)
