-- Putting locks back while the gate is shut.
--
-- Each row's arguments start with its field, what is left of its lease, its token, and 1 if it may
-- be put back. For an engine that has no gate, a restore only finds what is there.
-- Commands: GET HDEL HMGET SET
local clock = require("lib.clock")
local guard = require("lib.guard")

local restoring = {}

local era_key = guard.check()
local era = era_key and redis.call("HMGET", era_key, "is_shut", "java_until_ms")
local is_allowed = era and era[1] == "1" and (tonumber(era[2] or "") or 0) <= clock.now_ms()
local top_token = 0

if era then
  redis.call("HDEL", era_key, "") -- a full server lets a script go on once it has begun to write
end

---@param may_put_back string the row's argument
---@return boolean
function restoring.is_allowed(may_put_back)
  return is_allowed and may_put_back == "1"
end

---Has tokens go on above this one.
---@param token string
function restoring.note_token(token)
  if token + 0 <= top_token then
    return
  end
  top_token = token + 0
  if (tonumber(redis.call("GET", KEYS[#KEYS]) or "") or 0) < top_token then
    redis.call("SET", KEYS[#KEYS], token)
  end
end

return restoring
