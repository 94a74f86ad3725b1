-- Fencing tokens, from the counter at KEYS[1]. It never falls behind the clock in microseconds, so
-- tokens keep rising even if Redis loses it.

local tokens = {}

---Takes one token, which all the rows of a call share, and reserves up to `spare_count` after it.
---@param spare_count number
---@return number token
---@return number spare_count how many were reserved
function tokens.take(spare_count)
  local time = redis.pcall("TIME")
  local now_us = time.err and ARGV[2] + 0 or time[1] * 1000000 + time[2]
  local token = math.max((redis.call("GET", KEYS[1]) or 0) + 1, now_us)
  -- A counter far ahead of the clock would hand out old tokens after a restart.
  spare_count = math.max(0, math.min(spare_count, now_us + 999 - token))
  redis.call("SET", KEYS[1], string.format("%.0f", token + spare_count))
  return token, spare_count
end

return tokens
