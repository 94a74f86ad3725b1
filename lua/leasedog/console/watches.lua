-- The console's commands that watch names, at the prompt or while a script sleeps.
local core = require "leasedog.core"
local describe = require "leasedog.console.describe"
local leasedog = require "leasedog"
local locking = require "leasedog.console.locking"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"

local watches = {}

local WATCH_PERIOD_MS = 100

---Looks rather than subscribes: a subscriber would count as a waiter, and hear of no grant.
---@param session leasedog.console.Session
---@param name string
---@param watch { seen: string, due_ms: number }
local function look(session, name, watch)
  watch.due_ms = math.huge
  session.engine:inspect(name, function(status, outcome)
    watch.due_ms = leasedog.now_ms() + WATCH_PERIOD_MS
    local line = status and describe.line(status) or ("unknown (%s)"):format(outcome)
    if line ~= watch.seen and session.watches[name] == watch then
      screen.event("cyan", "watch", text.name(name) .. " is " .. line)
    end
    watch.seen = line
  end)
end

---@param session leasedog.console.Session
---@return number due_ms when to call again
function watches.run_watches(session)
  local due_ms = math.huge
  for name, watch in core.entries(session.watches) do
    if leasedog.now_ms() >= watch.due_ms then
      look(session, name, watch)
    end
    due_ms = math.min(due_ms, watch.due_ms)
  end
  return due_ms
end

---@type leasedog.console.Run
function watches.watch(session, names)
  for _, name in ipairs(names) do
    local status, outcome, detail = session.engine:inspect(name)
    if not status then
      return nil, outcome, detail
    end
    session.watches[name] = { seen = describe.line(status), due_ms = 0 }
    screen.say("watching %s, which is %s", text.name(name), describe.line(status))
  end
  for name, watch in core.entries(names[1] and {} or session.watches) do
    screen.say("%s is %s", text.name(name), watch.seen)
  end
  if core.is_empty(session.watches) then
    screen.say("nothing is watched; try `watch NAME`")
  end
  return true
end

---@type leasedog.console.Run
function watches.unwatch(session, names)
  if not names[1] then
    session.watches = {}
  elseif not session.watches[names[1]] then
    return nil, "invalid", text.name(names[1]) .. " is not being watched"
  else
    session.watches[names[1]] = nil
  end
  return true
end

---@type leasedog.console.Run
function watches.sleep(session, operands)
  local duration_ms, outcome, detail = locking.read_duration(table.concat(operands, " "))
  if not duration_ms then
    return nil, outcome, detail
  end
  local end_ms = leasedog.now_ms() + duration_ms
  repeat
    watches.run_watches(session)
    local left_ms = math.max(0, end_ms - leasedog.now_ms())
  until not session.engine:sleep(math.min(left_ms, WATCH_PERIOD_MS / 2)) or left_ms == 0
  return true
end

return watches
