-- Names the commands that holding a lock takes and this user may not run. A plain call, not a
-- batch. ARGV[1] is a key to try them on; if every one fails, the fault is that key's.
local key = ARGV[1]
local uses = {
  { "EXISTS", key },
  { "PTTL", key },
  { "GET", key },
  { "SET", key, "1" },
  { "HSET", key, "1", "1" },
  { "HMGET", key, "1" },
  { "HEXISTS", key, "1" },
  { "HDEL", key, "1" },
  { "PEXPIRE", key, "1" },
}
local missing = {}
for _, use in ipairs(uses) do
  local is_known, is_allowed = pcall(redis.acl_check_cmd, unpack(use))
  if is_known and not is_allowed then
    missing[#missing + 1] = use[1]
  end
end
return #missing < #uses and table.concat(missing, ", ") or ""
