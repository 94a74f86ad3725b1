-- The console's commands for tuning: the policy, and the metrics that show its effect.
local core = require "leasedog.core"
local host = require "leasedog.console.host"
local leasedog = require "leasedog"
local screen = require "leasedog.console.screen"

local tuning = {}

local NEEDS_FILE = "the console reads standard input itself; name a file"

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

---@param path string
---@return string
local function expand_home(path)
  local home = os.getenv("HOME")
  return home and path:find("^~/") and home .. path:sub(2) or path
end

---@type leasedog.console.Run
function tuning.policy_load(session, operands)
  return session.engine:load_policy(expand_home(operands[1]))
end

---Goes on after a broken file, so that one line names them all.
---@type leasedog.console.Run
function tuning.policy_check(_, files, options)
  local failure, last_detail
  for _, file in ipairs(files) do
    local is_shown, outcome, detail =
      show(leasedog.check_policy(expand_home(file), options.json and "json" or "table"))
    if not is_shown then
      if last_detail then
        screen.complain(failure --[[@as string]], last_detail)
      end
      failure, last_detail = outcome, detail
    end
  end
  return not failure or nil, failure, last_detail
end

---@type leasedog.console.Run
function tuning.policy_simulate(_, files, options)
  if files[1] == "-" then
    return nil, "invalid", NEEDS_FILE
  end
  local words = {}
  for name, given in core.entries(options) do
    for _, value in ipairs(name == "json" and {} or name == "outage" and given or { given }) do
      table.insert(words, name)
      table.insert(words, value)
    end
  end
  local outcome, detail = host.simulate_policy(expand_home(files[1]), options.json, unpack(words))
  if outcome ~= "ok" then
    return nil, outcome, detail
  end
  return true
end

---@param action "push"|"versions"|"rollback"
---@return leasedog.console.Run
function tuning.on_fleet(action)
  return function(session, operands, options)
    if operands[1] == "-" then
      return nil, "invalid", NEEDS_FILE
    end
    local outcome, detail = host.run_on_fleet(
      session.engine._loop.handle,
      action,
      operands[1] and expand_home(operands[1]),
      options.name,
      options.canary,
      options.yes,
      options.json,
      session.policy
    )
    if outcome ~= "ok" then
      return nil, outcome, detail
    end
    return true
  end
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
  local is_set, outcome, detail = session.engine:set_policy(field, value)
  if is_set and field ~= "renew_ratio" and value:find("^[%d.]+$") then
    local note = "%s %s is read as milliseconds, as in a policy file; write %ss for seconds"
    screen.complain("note", note:format(field, value, value))
  end
  return is_set, outcome, detail
end

---@type leasedog.console.Run
function tuning.stats(session, _, options)
  return show(
    session.engine:metrics(
      options.json and "json" or options.prometheus and "prometheus" or "table"
    )
  )
end

return tuning
