-- What happens by itself, as lines above the prompt.
local core = require "leasedog.core"
local host = require "leasedog.console.host"
local leasedog = require "leasedog"
local locking = require "leasedog.console.locking"
local screen = require "leasedog.console.screen"

-- An outage can put a million locks at risk at once; a terminal gets the first few, then counts.
local BURST_LINES, BURST_MS = 20, 1000
local STYLES = {
  connected = "green",
  recovered = "green",
  gate_open = "green",
  policy_loaded = "green",
  policy_print = "cyan",
  lost = "red",
  policy_rejected = "red",
}

---@class leasedog.console.Events
---@field is_on? boolean
---@field has_callback_failed? boolean
---@field connection? string the latest notice of one
---@field loss? string the latest lock that was lost, and why
---@field package burst { end_ms: number, shown: integer, hidden: table<string, integer> }
local Events = {}
Events.__index = Events

---@return leasedog.console.Events
function Events.new()
  return setmetatable({ burst = { end_ms = 0, shown = 0, hidden = {} } }, Events)
end

---@param event string
---@param message string
function Events:say(event, message)
  screen.event(STYLES[event] or "yellow", event, message)
end

---Ends a burst that is over, with a count of what it hid.
---@return number due_ms when to call again
function Events:sum_up()
  local burst = self.burst
  if leasedog.now_ms() < burst.end_ms then
    return not core.is_empty(burst.hidden) and burst.end_ms or math.huge
  end
  for _, event in ipairs { "at_risk", "recovered", "lost" } do
    if burst.hidden[event] then
      self:say(event, ("and %d more"):format(burst.hidden[event]))
    end
  end
  burst.shown, burst.hidden = 0, {}
  return math.huge
end

---@param lock leasedog.Lock
---@param event string
---@param reason? string
---@param detail? string
function Events:say_lock_event(lock, event, reason, detail)
  local burst = self.burst
  local why = reason and (" (%s): %s"):format(reason, host.printable(detail or "")) or ""
  self.loss = event == "lost" and locking.names_of(lock) .. why or self.loss
  self:sum_up()
  burst.end_ms = burst.shown == 0 and leasedog.now_ms() + BURST_MS or burst.end_ms
  if screen.is_capable and burst.shown == BURST_LINES then
    burst.hidden[event] = (burst.hidden[event] or 0) + 1
    return
  end
  burst.shown = burst.shown + 1
  self:say(event, locking.names_of(lock) .. why)
end

---@return leasedog.ConnectOptions options that bring an engine's events here
function Events:listeners()
  -- A script's output may be JSON, and notices come at no fixed place in it.
  local is_script = not host.is_terminal(0)
  return {
    log = function(notice, message)
      self.connection = notice == "connected" and message or self.connection
      if self.is_on or notice ~= "connected" and notice ~= "disconnected" then
        local is_about_link = notice == "connected" or notice == "disconnected"
        local confirms_command = notice == "policy_loaded" and not message:find("^fleet:")
        local descriptor = is_script and not confirms_command and 2 or nil
        local what = is_about_link and "link" or notice
        screen.event(STYLES[notice] or "yellow", what, message, descriptor)
      end
    end,
    on_lock_event = function(...)
      if self.is_on then
        self:say_lock_event(...)
      end
    end,
    on_error = function(problem)
      if not (host.is_interrupted() and tostring(problem):find("^interrupted")) then
        self.has_callback_failed = true
        screen.complain(
          "error in a callback or task",
          (tostring(problem):gsub("\n%s*[^\n]*lua/leasedog/.*", ""))
        )
      end
    end,
  }
end

return Events
