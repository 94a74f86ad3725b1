-- Takes exclusive locks. Keys: the lock. Arguments: field, lease, label, spare tokens wanted.
local batch = require("lib.batch")
local hash_lock = require("lib.hash_lock")
local tokens = require("lib.tokens")

local KEYS, ARGV, reply, grant = KEYS, ARGV, batch.reply, hash_lock.grant

-- Mostly every name is free, and one command can tell.
local all_were_free = #KEYS > 2 and redis.call("EXISTS", unpack(KEYS, 2)) == 0
local is_granted = {}
local token_text

local function take_token()
  local spare_count = 0
  for at = 7, #ARGV, 5 do
    spare_count = math.max(spare_count, ARGV[at] + 0)
  end
  reply[1], reply[2] = tokens.take(spare_count)
  token_text = string.format("t%.0f", reply[1])
end

return batch.each_run(4, function(first_row, last_row, at)
  local field, lease_ms = ARGV[at], ARGV[at + 1]
  local value
  for row = first_row, last_row do
    local key = KEYS[row + 1]
    local left_ms = all_were_free and not is_granted[key] and -2 or redis.call("PTTL", key)
    if left_ms == -2 then
      if not token_text then
        take_token()
      end
      value = value or token_text .. ARGV[at + 2]
      grant(key, field, value, lease_ms)
      is_granted[key] = true
    else
      hash_lock.answer_taken(row, key, field, lease_ms, left_ms)
    end
  end
end)
