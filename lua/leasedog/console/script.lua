-- Keeps a script from going on without a lock that it asked for. core/cli/console/guard.h is the
-- part that works while Lua is busy.
local core = require "leasedog.core"
local host = require "leasedog.console.host"
local interpret = require "leasedog.console.interpret"
local leasedog = require "leasedog"
local screen = require "leasedog.console.screen"

local script = {}

local COMMANDS_POLL_MS = 10
local TAKING_METHODS = { acquire = true, try = true, campaign = true, with_lock = true }

local pipes = setmetatable({}, { __mode = "k" }) ---@type table<file*, true>

---@return boolean is_holding
local function confirm_locks()
  local is_holding = host.confirm_locks()
  if host.has_lost_lock() then
    error("interrupted", 0)
  end
  return is_holding
end

---From now on a loss halts the script's Lua, and ends the shell commands that it ran under a lock.
---@param session leasedog.console.Session
function script.guard(session)
  local keeper = host.start_guard()
  local connect, execute, popen = leasedog.connect, os.execute, io.popen
  local function guarded(engine, ...)
    if engine then
      host.guard_engine(engine._loop.handle)
    end
    return engine, ...
  end
  guarded(session.engine)
  rawset(leasedog, "connect", function(options)
    return guarded(connect(options))
  end)
  local function kept(command)
    return confirm_locks()
        and type(command) == "string"
        and ("%s '%s'"):format(keeper, (command:gsub("'", [['\'']])))
      or command
  end
  local function confirmed(...)
    confirm_locks()
    return ...
  end
  rawset(os, "execute", function(command)
    return confirmed(execute(kept(command)))
  end)
  rawset(io, "popen", function(command, mode)
    local pipe, problem, code = popen(kept(command), mode)
    if not pipe then
      return nil, problem, code
    end
    pipes[pipe] = true
    return pipe
  end)
end

---Whether the failure of `source` may have left the script without a lock that it wanted.
---@param source string
---@return boolean
function script.may_take_lock(source)
  local command = interpret.find_command(source)
  if command then
    return TAKING_METHODS[command.name] or false
  end
  return source:find("engine%s*[:.]") ~= nil or not interpret.is_understood(source)
end

---@param source string
---@param variables string such as "lock, outcome"
---@return boolean
function script.mentions(source, variables)
  for variable in variables:gmatch("[%a_][%w_]*") do
    if source:find("%f[%w_]" .. variable .. "%f[^%w_]") then
      return true
    end
  end
  return false
end

---`lock = engine:try(name)` does not fail, so it is up to the next line to look at `lock`.
---@param source string Lua that has just run
---@return string? variables that hold a refusal which `source` did not look at
function script.find_unread_refusal(source)
  local variables, method, rest = source
    :gsub("^%s*local%s", "")
    :match("^%s*([%a_][%w_.,%s]*)=%s*engine%s*:%s*([%a_]+)(.*)$")
  if not TAKING_METHODS[method] or interpret.find_command(source) then
    return nil
  end
  local has_value, lock = pcall(load("return " .. variables) or error)
  local after_call = rest:gsub("^%s*%b()", ""):gsub("%b\"\"", ""):gsub("%-%-[^\n]*", "")
  return has_value and not lock and not script.mentions(after_call, variables) and variables or nil
end

---The locks are about to be released, so what the script started under them must end first.
---@param session leasedog.console.Session
local function await_shell_commands(session)
  for pipe in core.entries(pipes) do
    if io.type(pipe) == "file" and not host.is_interrupted() then
      pipe:close()
    end
  end
  if session.allows_daemons or host.is_interrupted() or not host.has_shell_commands() then
    return
  end
  screen.complain(
    "leasedog",
    "keeping the locks until what the script left running has ended; --allow-daemons does not wait"
  )
  repeat
    local cause = host.wait(nil, false, COMMANDS_POLL_MS)
  until cause == "interrupt" or not host.has_shell_commands()
end

---Call it before the engine is closed.
---@param session leasedog.console.Session
---@return integer? exit_status if a lock was lost
function script.finish(session)
  if host.confirm_locks() and (host.has_shell_commands() or not core.is_empty(pipes)) then
    await_shell_commands(session)
    host.confirm_locks()
  end
  host.stop_guard()
  if not host.has_lost_lock() then
    return nil
  end
  host.interruptible(session.engine.dispatch, session.engine)
  local loss = session.events.loss or "a lock was lost, or its lease was running out"
  screen.complain(
    ("line %d: lost"):format(session.running_line_number or 0),
    loss .. ", so the script was stopped"
  )
  return leasedog.exit_statuses.lost
end

return script
