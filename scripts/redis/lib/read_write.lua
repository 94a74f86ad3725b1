-- The form of Redisson's RReadWriteLock: a hash of `mode`, a count for each reader, and the writer.
-- Each reader's lease is the TTL of a hold key, and the hash's TTL covers them all.
--
-- Beside it, three sets of our own waiters make the two sides take turns. Waiting `writers` keep
-- new `readers` out; those are `invited` once a writer holds, and then keep the next writer out.
local batch = require("lib.batch")
local hash_lock = require("lib.hash_lock")
local holders = require("lib.holders")
local rows = require("lib.rows")
local wake = require("lib.wake")

local read_write = {
  WRITER_KEY_NAMES = { "lock", "writers", "readers", "invited" },
  READER_KEY_NAMES = { "lock", "writers", "readers", "invited", "hold" },
  WAKE_ONE = "0",
  WAKE_ALL = "1",
}

local COOLDOWN = "ld:cooldown"
local SCAN_COUNT, CROWD_COUNT, CROWD_SLACK_MS = 16, 128, 100
local MAX_REENTRIES = 65535 -- each has a hold key; a count above this is not believed

---Somebody's data may have a field called `mode` too.
local function has_owners(key)
  for _, field in ipairs(redis.call("HRANDFIELD", key, 2)) do
    local owner = string.gsub(field, ":write$", "")
    if owner == COOLDOWN or holders.of_owner(owner) then
      return true
    end
  end
  return false
end

---Answers the row, and returns nothing, if the key is in use as something else.
---@param row integer
---@param key string
---@return "free"|"read"|"write"|"blocked"|nil mode
---@return integer? left_ms
function read_write.mode(row, key)
  local left_ms = redis.call("PTTL", key)
  if left_ms == -2 then
    return "free", -1
  elseif left_ms == -1 then
    return hash_lock.refuse_data(row)
  end
  local mode = hash_lock.call("HGET", key, "mode")
  if (mode == "read" or mode == "write") and has_owners(key) then
    return mode, left_ms
  elseif mode == nil or redis.call("HEXISTS", key, COOLDOWN) == 1 or not has_owners(key) then
    return "blocked", left_ms -- as for every kind, by any other key with a TTL
  end
  rows.refuse(row, "the name is in use as an exclusive lock, not a read-write one")
end

---@param key string
---@param message string
---@return integer listeners
function read_write.wake(key, message)
  return wake("redisson_rwlock:" .. holders.tagged(key), message)
end

---Adds a reader to a hash that exists.
---@param key string
---@param field string
---@param lease_ms string
function read_write.add_reader(key, field, lease_ms)
  redis.call("HSET", key, field, "1")
  redis.call("PEXPIRE", key, lease_ms, "GT")
end

---A reader that nobody renews or releases.
---@param key string
---@param cooldown_ms string
function read_write.cool_down_as_reader(key, cooldown_ms)
  local hold_key = holders.read_hold_key(key, COOLDOWN, 1)
  if redis.call("PTTL", hold_key) < cooldown_ms + 0 then
    redis.call("SET", hold_key, "t0", "PX", cooldown_ms)
  end
  read_write.add_reader(key, COOLDOWN, cooldown_ms)
end

---@param key string which must be absent
---@param field string
---@param value string
---@param lease_ms string
function read_write.grant_write(key, field, value, lease_ms)
  hash_lock.grant(key, "mode", "write", lease_ms)
  redis.call("HSET", key, field, value)
end

---Removes a reader's hold keys.
---@param key string
---@param field string
---@param count number of its holds
---@return number left_ms of the longest; endless if that cannot be told any more
function read_write.drop_holds(key, field, count)
  local left_ms = -2
  for number = 1, math.min(count, MAX_REENTRIES) do
    local hold_key = holders.read_hold_key(key, field, number)
    left_ms = math.max(left_ms, redis.call("PTTL", hold_key))
    redis.call("DEL", hold_key)
  end
  return left_ms < 0 and math.huge or left_ms
end

---@return number left_ms negative if the reader is dead
local function reader_left_ms(key, field, count)
  local left_ms = count > MAX_REENTRIES and math.huge or -2
  for number = 1, count > MAX_REENTRIES and 0 or count do
    local hold_ms = redis.call("PTTL", holders.read_hold_key(key, field, number))
    left_ms = math.max(left_ms, hold_ms == -1 and math.huge or hold_ms)
  end
  if left_ms < 0 and string.sub(field, 1, 3) == "ld:" then
    redis.call("HDEL", key, field)
  end
  return left_ms
end

---Some reader's lease always reaches to within CROWD_SLACK_MS of the hash's TTL. If that was the
---one who left, another must be found; if not, any live reader shows that the hash is in use.
local function enough_in_crowd_ms(key, departed_ms)
  local nearly_all_ms = math.max(redis.call("PTTL", key) - CROWD_SLACK_MS, 0)
  return departed_ms >= nearly_all_ms and nearly_all_ms or 0
end

---The longest lease among the readers, or `departed_ms` or more if the TTL may stay as it is. A
---crowd is allowed some slack, so that a release need not look at every reader.
local function longest_read_ms(key, departed_ms)
  local cursor, longest_ms, scanned_count = "0", -2, 0
  repeat
    local page = redis.call("HSCAN", key, cursor, "COUNT", SCAN_COUNT)
    for at = 1, #page[2], 2 do
      local count = tonumber(page[2][at + 1])
      longest_ms = math.max(longest_ms, count and reader_left_ms(key, page[2][at], count) or -2)
      if longest_ms >= departed_ms then
        return longest_ms
      end
    end
    cursor, scanned_count = page[1], scanned_count + #page[2] / 2
    local is_crowd = cursor ~= "0" and scanned_count >= CROWD_COUNT
    if is_crowd and longest_ms >= enough_in_crowd_ms(key, departed_ms) then
      return departed_ms
    end
  until cursor == "0"
  return longest_ms
end

---After a holder with `departed_ms` of its lease left has gone: fits the TTL to the live readers.
---@param key string
---@param departed_ms number
---@return "removed"|"shortened"|"kept"
function read_write.settle(key, departed_ms)
  local longest_ms = redis.call("HLEN", key) > 1 and longest_read_ms(key, departed_ms)
  if not longest_ms or longest_ms < 0 then
    redis.call("DEL", key)
    return "removed"
  elseif longest_ms >= departed_ms then
    return "kept"
  end
  redis.call("PEXPIRE", key, longest_ms + 1)
  return "shortened"
end

---Settles each lock that readers have left, once for all of them.
---@param departed_ms_by_key table<string, number> the longest lease that left
function read_write.settle_reads(departed_ms_by_key)
  for key, departed_ms in pairs(departed_ms_by_key) do
    local is_read = redis.call("HGET", key, "mode") == "read"
    -- Writers sleep out the TTL that they last saw, so a shorter one is news to them too.
    if is_read and read_write.settle(key, departed_ms) ~= "kept" then
      read_write.wake(key, read_write.WAKE_ONE)
    end
  end
end

---@param row integer
---@param value string of a field, or of a hold key
function read_write.answer_granted(row, value)
  batch.answer(row, batch.OK, string.match(value, "^t(%d+)") + 0)
end

return read_write
