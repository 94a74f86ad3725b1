-- The time that everything stored is measured by: the server's, or the client's if TIME is denied.
-- Commands: TIME

local clock = {}

---@return number now_us
---@return boolean is_servers
function clock.now_us()
  local time = redis.pcall("TIME")
  return time.err and ARGV[2] + 0 or time[1] * 1000000 + time[2], not time.err
end

local call_time_ms

---@return number now_ms rounded down, and the same throughout one call
function clock.now_ms()
  call_time_ms = call_time_ms or math.floor(clock.now_us() / 1000)
  return call_time_ms
end

return clock
