-- The counters of Redisson's fenced lock, semaphore and latch: a decimal string with no TTL.

local counter = { MAX = 2 ^ 53 - 1 }

local MAX_BYTES = 17

---@param key string
---@return number|false|nil count false if there is no such key; nil if it is not a counter
function counter.read(key)
  local key_type = redis.call("TYPE", key).ok
  if key_type == "none" then
    return false
  elseif key_type ~= "string" or redis.call("STRLEN", key) > MAX_BYTES then
    return nil
  end
  local text = redis.call("GET", key)
  local count = (text == "0" or string.find(text, "^%-?[1-9]%d*$")) and tonumber(text)
  return count and math.abs(count) <= counter.MAX and count or nil
end

return counter
