-- fleet, why and metrics, whose text the library writes; and retire, which prunes the metrics.
local host = require "leasedog.console.host"
local json = require "leasedog.console.json"
local operator = require "leasedog.console.operator"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"

local fleet = {}

---@param report? string
---@param outcome? leasedog.Outcome
---@param detail? string
local function show(report, outcome, detail)
  if not report then
    return nil, outcome, detail
  end
  screen.write(report)
  return true
end

---@type leasedog.console.Run
function fleet.fleet(session, _, options)
  return show(session.engine:fleet(options.json and "json" or "table"))
end

---@type leasedog.console.Run
function fleet.why(session, names, options)
  local name = operator.name_meant(session, names[1])
  return show(session.engine:why(name, options.json and "json" or "table"))
end

---@type leasedog.console.Run
function fleet.metrics(session, _, options)
  return show(session.engine:fleet_metrics(options.json and "json" or "prometheus"))
end

---@type leasedog.console.Run
function fleet.retire(session, names, options)
  local outcome, detail = host.retire_job(session.engine._loop.handle, names[1])
  if outcome ~= "ok" then
    return nil, outcome, detail
  elseif options.json then
    screen.say("{%s}", json.members({ name = names[1] }, { "name" }))
  else
    screen.say("retired %s", text.name(names[1]))
  end
  return true
end

return fleet
