-- The form of Redisson's RLock: a hash whose one field is the owner, and whose TTL is the lease.
-- Commands: HDEL HSET PEXPIRE

local hash_lock = {}

---Runs a hash command on a key that may be of another type, which gives nil.
---@return any
function hash_lock.call(...)
  local reply = redis.pcall(...)
  if type(reply) ~= "table" or not reply.err then
    return reply
  elseif not string.find(reply.err, "WRONGTYPE", 1, true) then
    error(reply)
  end
end

---Creates the key, which must be absent.
---@param key string
---@param field string
---@param value string
---@param lease_ms string
function hash_lock.grant(key, field, value, lease_ms)
  redis.call("HSET", key, field, value)
  local reply = redis.pcall("PEXPIRE", key, lease_ms)
  if reply ~= 1 then
    -- Scripts are not rolled back, and a key without a TTL would block the name for ever.
    redis.call("HDEL", key, field)
    error(reply)
  end
end

return hash_lock
