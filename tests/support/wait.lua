-- Waiting on conditions. Timeouts are generous: they only decide how soon a failure shows.
local uv = require "luv"

local wait = { TIMEOUT_MS = 20000 }

local LONGEST_POLL_MS = 20

function wait.now_ms()
  return uv.hrtime() / 1e6
end

function wait.sleep(ms)
  local deadline_ms = wait.now_ms() + ms
  repeat
    uv.sleep(math.max(0, math.ceil(deadline_ms - wait.now_ms())))
  until wait.now_ms() >= deadline_ms
end

-- Returns the first truthy result of `condition`, or nil and its last second result.
function wait.poll(condition, timeout_ms)
  local deadline_ms, pause_ms = wait.now_ms() + (timeout_ms or wait.TIMEOUT_MS), 1
  while true do
    local is_last = wait.now_ms() >= deadline_ms
    local result, detail = condition()
    if result or is_last then
      return result or nil, detail
    end
    uv.sleep(pause_ms)
    pause_ms = math.min(pause_ms + 1, LONGEST_POLL_MS)
  end
end

local function explain(what, detail)
  return (what or "a condition") .. (detail ~= nil and ": " .. tostring(detail) or "")
end

-- As poll, but raises when the time is up.
function wait.wait_until(condition, what, timeout_ms)
  local result, detail = wait.poll(condition, timeout_ms)
  return result or error("timed out waiting for " .. explain(what, detail), 2)
end

-- Raises unless `condition` is true whenever it is tried during `duration_ms`.
function wait.throughout(duration_ms, condition, what)
  local has_failed, detail = wait.poll(function()
    local holds, why = condition()
    return not holds, why
  end, duration_ms)
  if has_failed then
    error("stopped being true: " .. explain(what, detail), 2)
  end
end

return wait
