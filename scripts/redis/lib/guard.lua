-- Keeping a call from granting on a server that has forgotten since the engine's latest check.
--
-- ARGV[3] is "" if the engine has no gate. Otherwise it is "<count>:<counter>": how many keys the
-- server had evicted, if it may evict, and off a cluster the token counter, which a flush removes.
-- Commands: EXISTS HRANDFIELD INFO

local guard = { REFUSAL = { err = "FORGOTTEN the server may have lost locks" } }

local evicted_count, counter_key = string.match(ARGV[3], "^(%d*):(.*)")
guard.needs_counter = counter_key and counter_key ~= ""

if evicted_count and evicted_count ~= "" then
  local line = "\nevicted_keys:" .. evicted_count .. "\r"
  if not string.find(redis.call("INFO", "stats"), line, 1, true) then
    error(guard.REFUSAL)
  end
end

---For a script that may write, or answer, without having taken a token.
function guard.check_counter()
  if guard.needs_counter and redis.call("EXISTS", counter_key) == 0 then
    error(guard.REFUSAL)
  end
end

---Java ignores the gate, so engines have to know that it is about.
---@param key string a lock that is taken
---@param owner? string one that holds it or waits for it, if one is known
---@return integer is_java the extra number of a BUSY answer
function guard.java_mark(key, owner)
  local fields = counter_key and (owner and { owner } or redis.pcall("HRANDFIELD", key, 2)) or {}
  for _, field in ipairs(fields) do
    if string.find(field, "^%x+%-%x+%-%x+%-%x+%-%x+:") then
      return 1
    end
  end
  return 0
end

return guard
