-- Naming what belongs to a key.

---Redisson's tagged form of a key, from which it derives channels and helper keys.
---@param key string
---@return string
local function tagged(key)
  return key:find("{", 1, true) and key or "{" .. key .. "}"
end

return tagged
