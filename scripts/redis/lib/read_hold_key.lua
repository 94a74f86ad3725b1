-- Naming the key whose TTL is one reader's lease.
local names = require("lib.names")
local tagged = require("lib.tagged")

---@param key string
---@param owner string
---@param number integer|string
---@return string
local function read_hold_key(key, owner, number)
  return tagged(key) .. ":" .. owner .. names.READ_HOLD_SUFFIX .. number
end

return read_hold_key
