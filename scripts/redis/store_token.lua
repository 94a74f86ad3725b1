-- Shows the token of a holder that took over a field by hand-over. A late copy never lowers it.
-- Keys: the lock. Arguments: field, token.
-- Commands: HMGET HSET
local answer_missing = require("lib.answer_missing")
local batch = require("lib.batch")
local hash_lock = require("lib.hash_lock")

return batch.each_run(2, function(first_row, last_row, at)
  local field, token = ARGV[at], ARGV[at + 1]
  for row = first_row, last_row do
    local value = (hash_lock.call("HMGET", KEYS[row], field) or {})[1]
    local stored, label = string.match(value or "", "^t(%d+)(.*)")
    if not stored then
      answer_missing(row, KEYS[row])
    elseif stored + 0 < token + 0 then
      redis.call("HSET", KEYS[row], field, "t" .. token .. label)
    end
  end
end)
