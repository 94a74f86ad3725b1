-- Takes exclusive locks. Keys: the lock. Arguments: field, lease, label, spare tokens wanted.
-- Commands: COPY PTTL
local answer_taken = require("lib.answer_taken")
local batch = require("lib.batch")
local guard = require("lib.guard")
local hash_lock = require("lib.hash_lock")
local tokens = require("lib.tokens")

local KEYS, ARGV, reply, try = KEYS, ARGV, batch.reply, redis.pcall

local token_text
local may_copy = true

local function take_token()
  local spare_count = 0
  for at = 8, #ARGV, 5 do
    spare_count = math.max(spare_count, ARGV[at] + 0)
  end
  reply[1], reply[2], token_text = tokens.take(spare_count)
end

---@param row integer
---@param at integer the index of its first argument
---@return boolean is_new_grant
local function acquire(row, at)
  local key, field, lease_ms = KEYS[row], ARGV[at], ARGV[at + 1]
  local left_ms = redis.call("PTTL", key)
  if left_ms ~= -2 then
    answer_taken(row, key, field, lease_ms, left_ms)
    return false
  end
  if not token_text then
    take_token()
  end
  hash_lock.grant(key, field, "t" .. token_text .. ARGV[at + 2], lease_ms)
  return true
end

guard.check()

-- The locks of a run are all alike, so the first one granted is the model for the rest: COPY checks
-- that the name is free, writes the field and sets the TTL, in one command.
return batch.each_run(4, function(first_row, last_row, at)
  local model
  for row = first_row, last_row do
    local copied = model and try("COPY", model, KEYS[row])
    if copied ~= 1 then
      may_copy = may_copy and type(copied) ~= "table"
      local is_new_grant = acquire(row, at)
      model = may_copy and (model or is_new_grant and KEYS[row])
    end
  end
end)
