-- The console's commands for the policy, the metrics and the scratch server.
local host = require "leasedog.console.host"
local locking = require "leasedog.console.locking"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"

local tuning = {}

---@param report? string
---@param outcome? string
---@param detail? string
---@return true? shown
---@return string? outcome
---@return string? detail
local function show(report, outcome, detail)
  if report then
    screen.say("%s", (report:gsub("\n$", "")))
  end
  return report and true, outcome, detail
end

---@type leasedog.console.Run
function tuning.policy_show(session, _, options)
  return show(session.engine:describe_policy(options.json and "json" or "table"))
end

---@type leasedog.console.Run
function tuning.policy_load(session, operands)
  local home = os.getenv("HOME")
  local path = home and operands[1]:find("^~/") and home .. operands[1]:sub(2) or operands[1]
  return session.engine:load_policy(path)
end

---@type leasedog.console.Run
function tuning.policy_reload(session)
  return session.engine:reload_policy()
end

---@type leasedog.console.Run
function tuning.policy_set(session, operands)
  local field, value = operands[1]:match("^([%w_]+)%f[%s=]%s*=?%s*(%S.*)$")
  if not field then
    return nil, "invalid", "usage: policy set FIELD VALUE"
  end
  return session.engine:set_policy(field, value)
end

---@type leasedog.console.Run
function tuning.stats(session, _, options)
  return show(
    session.engine:metrics(
      options.json and "json" or options.prometheus and "prometheus" or "table"
    )
  )
end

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

tuning.pause = scratch_fault(host.pause_scratch, "Redis is frozen")
tuning.cut = scratch_fault(host.cut_scratch, "connections to Redis are cut")

---@type leasedog.console.Run
function tuning.resume()
  host.heal_scratch()
  screen.say("Redis is running and reachable")
  return true
end

---@type leasedog.console.Run
function tuning.restart()
  local url, problem = host.start_scratch()
  if url then
    screen.say("Redis crashed and came back empty")
  end
  return url and true, "unavailable", problem
end

return tuning
