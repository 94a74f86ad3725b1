-- Tokens for kinds that may grant one name several times in a call.
local tokens = require("lib.tokens")

local token, was_granted

---Different names share a token; a name's next grant gets a new one.
---@param key string
---@return number token
local function row_token(key)
  if not token or was_granted[key] then
    token, was_granted = tokens.take(0), {}
  end
  was_granted[key] = true
  return token
end

return row_token
