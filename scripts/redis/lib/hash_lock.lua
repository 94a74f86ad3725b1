-- The form of Redisson's RLock: a hash whose one field is the owner, and whose TTL is the lease.
local batch = require("lib.batch")
local leases = require("lib.leases")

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

---@param row integer
function hash_lock.refuse_data(row)
  batch.answer(row, batch.CONFLICT, 0, 0, "the key never expires, so it is not this kind of lock")
end

---Answers an acquire whose key exists, with `left_ms` of its TTL left.
---@param row integer
---@param key string
---@param field string
---@param lease_ms string
---@param left_ms integer
---@return boolean is_busy
function hash_lock.answer_taken(row, key, field, lease_ms, left_ms)
  if left_ms == -1 then
    hash_lock.refuse_data(row)
    return false
  end
  local values = hash_lock.call("HMGET", key, field, "mode") or {}
  if values[1] then -- our own earlier attempt
    leases.prolong(key, lease_ms)
    batch.answer(row, batch.OK, string.match(values[1], "^t(%d+)") + 0)
  elseif values[2] == "read" or values[2] == "write" then
    batch.answer(row, batch.CONFLICT, 0, 0, "the name is in use as a read-write lock")
  else
    batch.answer(row, batch.BUSY, left_ms)
    return true
  end
  return false
end

---Answers a renewal or a release that did not find its field.
---@param row integer
---@param key string
function hash_lock.answer_missing(row, key)
  batch.answer(row, redis.call("EXISTS", key) == 0 and batch.GONE or batch.TAKEN)
end

return hash_lock
