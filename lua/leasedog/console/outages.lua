-- The console's commands that break and mend the scratch server.
local host = require "leasedog.console.host"
local locking = require "leasedog.console.locking"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"

local outages = {}

---@param fault fun(duration_ms?: number)
---@param what string
---@return leasedog.console.Run
local function scratch_fault(fault, what)
  return function(_, operands)
    local duration_ms, outcome, detail
    if operands[1] then
      duration_ms, outcome, detail = locking.read_duration(table.concat(operands, " "))
    end
    if outcome then
      return nil, outcome, detail
    end
    fault(duration_ms and math.max(1, duration_ms))
    screen.say(
      "%s %s",
      what,
      duration_ms and "for " .. text.duration(duration_ms) or "until `resume`"
    )
    return true
  end
end

outages.pause = scratch_fault(host.pause_scratch, "Redis is frozen")
outages.cut = scratch_fault(host.cut_scratch, "connections to Redis are cut")

---@type leasedog.console.Run
function outages.resume()
  host.heal_scratch()
  screen.say("Redis is running and reachable")
  return true
end

---@type leasedog.console.Run
function outages.restart()
  local url, problem = host.start_scratch()
  if url then
    screen.say("Redis crashed and came back empty")
  end
  return url and true, "unavailable", problem
end

return outages
