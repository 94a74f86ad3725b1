-- Telling a lock that is gone from one that somebody else has.
-- Commands: EXISTS
local batch = require("lib.batch")

---Answers a renewal or a release that did not find its field.
---@param row integer
---@param key string
local function answer_missing(row, key)
  batch.answer(row, redis.call("EXISTS", key) == 0 and batch.GONE or batch.TAKEN)
end

return answer_missing
