-- What readers and writers do on their way out of a read-write lock.
-- Commands: DEL HDEL HGET HLEN HSCAN PEXPIRE PTTL SET
local names = require("lib.names")
local read_hold_key = require("lib.read_hold_key")
local read_write = require("lib.read_write")

local departures = {}

local SCAN_COUNT, CROWD_COUNT, CROWD_SLACK_MS = 16, 128, 100
local MAX_SCANNED_COUNT = 1024 -- about 3 ms; acquire_write.lua mends a TTL that is left too long
local MAX_REENTRIES = 65535 -- each has a hold key; a count above this is not believed

---A reader that nobody renews or releases.
---@param key string
---@param cooldown_ms string
function departures.cool_down_as_reader(key, cooldown_ms)
  local hold_key = read_hold_key(key, read_write.COOLDOWN, 1)
  if redis.call("PTTL", hold_key) < cooldown_ms + 0 then
    redis.call("SET", hold_key, "t0", "PX", cooldown_ms)
  end
  read_write.add_reader(key, read_write.COOLDOWN, cooldown_ms)
end

---Removes a reader's hold keys.
---@param key string
---@param field string
---@param count number of its holds
---@return number left_ms of the longest; endless if that cannot be told any more
function departures.drop_holds(key, field, count)
  local left_ms = -2
  for number = 1, math.min(count, MAX_REENTRIES) do
    local hold_key = read_hold_key(key, field, number)
    left_ms = math.max(left_ms, redis.call("PTTL", hold_key))
    redis.call("DEL", hold_key)
  end
  return left_ms < 0 and math.huge or left_ms
end

---@return number left_ms negative if the reader is dead
local function reader_left_ms(key, field, count)
  local left_ms = count > MAX_REENTRIES and math.huge or -2
  for number = 1, count > MAX_REENTRIES and 0 or count do
    local hold_ms = redis.call("PTTL", read_hold_key(key, field, number))
    left_ms = math.max(left_ms, hold_ms == -1 and math.huge or hold_ms)
  end
  if left_ms < 0 and string.sub(field, 1, 3) == names.OWNER then
    redis.call("HDEL", key, field)
  end
  return left_ms
end

---If the one who left reached to within CROWD_SLACK_MS of the hash's TTL, another that does must be
---found; if not, any live reader shows that the hash is in use.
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
    local has_seen_enough = scanned_count >= MAX_SCANNED_COUNT and longest_ms >= 0
    if is_crowd and (has_seen_enough or longest_ms >= enough_in_crowd_ms(key, departed_ms)) then
      return departed_ms
    end
  until cursor == "0"
  return longest_ms
end

---After a holder with `departed_ms` of its lease left has gone: fits the TTL to the live readers.
---@param key string
---@param departed_ms number
---@return "removed"|"shortened"|"kept"
function departures.settle(key, departed_ms)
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
function departures.settle_reads(departed_ms_by_key)
  for _, key in ipairs(KEYS) do -- pairs() would wake them in an order that differs from run to run
    local departed_ms = departed_ms_by_key[key]
    departed_ms_by_key[key] = nil
    local is_read = departed_ms and redis.call("HGET", key, "mode") == "read"
    -- Writers sleep out the TTL that they last saw, so a shorter one is news to them too.
    if is_read and departures.settle(key, departed_ms) ~= "kept" then
      read_write.wake(key, read_write.WAKE_ONE)
    end
  end
end

return departures
