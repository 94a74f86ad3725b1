-- Asking the ACL. A call is written as Redis would accept it, with K for a key.

local rights = {}

-- What holding an exclusive lock takes.
rights.NEEDED = {
  "EXISTS K", "PTTL K", "GET K", "SET K 1", "HSET K 1 1", "HMGET K 1", "HEXISTS K 1", "HDEL K 1",
  "PEXPIRE K 1",
}

---@param calls string[]
---@param key string
---@return string[] commands that this user may not run
function rights.denied(calls, key)
  local commands = {}
  for _, call in ipairs(calls) do
    local words = {}
    for word in string.gmatch(call, "%S+") do
      words[#words + 1] = word == "K" and key or word
    end
    local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if is_known and not is_allowed then
      commands[#commands + 1] = words[1]
    end
  end
  return commands
end

return rights
