-- Putting locks back while the gate is shut.
--
-- ARGV[3] is "" if the engine has no gate, and then a restore only finds what is there. Otherwise
-- it is "<era id>:<1 on a cluster, else 0>:<era key>". Each row's arguments start with its field,
-- what is left of its lease, its token, and 1 if it may be put back.
-- Commands: GET HMGET SET
local clock = require("lib.clock")

local restoring = {}

local era_id, is_cluster, era_key = string.match(ARGV[3], "^(%d+):(%d):(.*)")
local era = era_id and redis.call("HMGET", era_key, "id", "is_shut", "java_until_ms")
if era and era[1] ~= era_id then
  error({ err = "FORGOTTEN the era has ended" })
end
local is_allowed = era and era[2] == "1" and (tonumber(era[3] or "") or 0) <= clock.now_ms()
local top_token = 0

---@param may_put_back string the row's argument
---@return boolean
function restoring.is_allowed(may_put_back)
  return is_allowed and may_put_back == "1"
end

---Has tokens go on above this one. Off a cluster a missing counter is the sign of a flush, so it
---is left for the era to make when the gate opens.
---@param token string
function restoring.note_token(token)
  if token + 0 <= top_token then
    return
  end
  top_token = token + 0
  local count = redis.call("GET", KEYS[#KEYS])
  if (count or is_cluster == "1") and (tonumber(count or "") or 0) < top_token then
    redis.call("SET", KEYS[#KEYS], token)
  end
end

return restoring
