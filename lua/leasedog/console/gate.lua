-- The `gate` command: shows whether Redis grants locks, and lets an operator end a recovery.
local describe = require "leasedog.console.describe"
local json = require "leasedog.console.json"
local screen = require "leasedog.console.screen"

local RISK = "a holder that has not put its lock back may still be at work, while another gets it"

---@param gates leasedog.Gate[]
---@param options table
---@param has_forced? boolean
local function show(gates, options, has_forced)
  if options.json then
    return screen.say("%s", json.gates(gates))
  elseif not gates[1] then
    screen.say("there is no gate: the URL has restart_grace=0 and eviction=accept")
  end
  for _, gate in ipairs(gates) do
    if has_forced and gate.state == "recovering" then
      local without = gate.missing and ", without waiting for " .. gate.missing or ""
      screen.say("opened the gate of %s%s", gate.address, without)
      screen.say("Until its lease ends, %s.", RISK)
    else
      describe.say_gate(gate)
    end
  end
end

---@type leasedog.console.Run
return function(session, _, options)
  if options.force and not options.open then
    return nil, "invalid", "--force goes with --open"
  end
  local ask = options.force and session.engine.force_open_gates or session.engine.inspect_gates
  local gates, outcome, detail = ask(session.engine)
  if not gates then
    return nil, outcome, detail
  end
  show(gates, options, options.force)
  if options.open and not options.force then
    return nil, "invalid", ("if a shut gate is opened, %s; add --force to do so"):format(RISK)
  end
  return true
end
