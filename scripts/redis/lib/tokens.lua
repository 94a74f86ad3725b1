-- Fencing tokens, from the counter at the last key. It never falls behind the clock in
-- microseconds, so tokens keep rising even if Redis loses it.
-- Commands: GET SET
local clock = require("lib.clock")

local tokens = {}

---Takes one token, which all the rows of a call share, and reserves up to `spare_count` after it.
---@param spare_count number
---@return number token
---@return number spare_count how many were reserved
---@return string token_text
function tokens.take(spare_count)
  local counter_key, now_us = KEYS[#KEYS], clock.now_us()
  -- As two integers, which Redis formats much faster than one large float.
  local now_text = string.format("%d%06d", now_us / 1e6, now_us % 1e6)
  -- Mostly the counter is behind the clock, and this one command is all.
  local token = math.max((redis.call("SET", counter_key, now_text, "GET") or 0) + 1, now_us)
  -- A counter far ahead of the clock would hand out old tokens after a restart.
  spare_count = math.max(0, math.min(spare_count, now_us + 999 - token))
  if token + spare_count ~= now_us then
    redis.call("SET", counter_key, string.format("%.0f", token + spare_count))
  end
  return token, spare_count, token == now_us and now_text or string.format("%.0f", token)
end

return tokens
