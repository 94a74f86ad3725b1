-- Where the program enters: connects, then runs the console or one operator command.
local host = require "leasedog.console.host"
local leasedog = require "leasedog"
local screen = require "leasedog.console.screen"
local testing = require "leasedog.testing"

---@class leasedog.console.Session
---@field engine leasedog.Engine
---@field prefix? string as the command line gave it
---@field policy? string as the command line gave it
---@field watches table<string, { seen: string, due_ms: number }>
---@field groups table<string, leasedog.console.Group>
---@field events leasedog.console.Events
---@field line_number integer
---@field running_line_number? integer where the latest command or piece of Lua ended
---@field unread_refusal? string the variables in which the latest line left one
---@field is_piped? boolean
---@field is_guarded? boolean a script that stops when it lacks a lock
---@field stops_on_failure? boolean
---@field allows_daemons? boolean
---@field is_shell? boolean one command, whose operand has been through a shell
---@field scratch? leasedog.TestRedis|leasedog.TestQuorum
---@field is_over? boolean

local CONNECT_WAIT_MS = 5000
-- Short enough that a newcomer need not wait half a minute to see a lock lapse.
local SCRATCH_POLICY = 'return { lease = "6s", renew_ratio = 1 / 6 }'

---@param settings table<string, string>
---@param options leasedog.ConnectOptions
---@return leasedog.Engine? engine
---@return integer? exit_status
local function connect(settings, options)
  options.url, options.policy, options.prefix = settings.url, settings.policy, settings.prefix
  options.wait = CONNECT_WAIT_MS
  local engine, outcome, detail = leasedog.connect(options)
  if engine then
    return engine
  end
  screen.complain("leasedog", detail --[[@as string]])
  -- A quorum's failure names the servers to bring back, and a plain URL of one would be unsafe.
  if outcome == "unavailable" and not tostring(detail):find("a quorum needs ", 1, true) then
    screen.complain(
      "leasedog",
      "start Redis, or name a server with --url redis://HOST:PORT or LEASEDOG_URL"
    )
    screen.complain(
      "leasedog",
      "to try things out on a private Redis, run `leasedog console --scratch`"
    )
  end
  return nil, leasedog.exit_statuses[outcome]
end

---@param settings table<string, string>
---@return integer exit_status
local function run_operator_command(settings)
  local engine, exit_status = connect(settings, { log = false })
  if not engine then
    return exit_status --[[@as integer]]
  end
  local run = require("leasedog.console.operator")[settings.command]
    or require("leasedog.console.sharing")[settings.command]
    or require("leasedog.console.fleet")[settings.command]
    or require("leasedog.console." .. settings.command)
  local session = { engine = engine, is_shell = true }
  local operands = { settings.operand, settings.second_operand, settings.third_operand }
  local succeeded, outcome, detail = run(session, operands, settings)
  if not succeeded then
    screen.complain("leasedog", tostring(detail))
  end
  engine:close()
  return succeeded and 0 or leasedog.exit_statuses[outcome] or 1
end

---@param settings table<string, string>
---@param events leasedog.console.Events
local function greet(settings, events)
  -- The engine's own words, which never hold a password.
  local place = settings.scratch and " on " .. settings.url
    or ", " .. (events.connection or "connected")
  screen.say("leasedog %s%s", leasedog.version, place)
  if settings.quorum then
    screen.say("These three servers are private, and go away when you leave.")
    screen.say("Try `acquire door`, `pause --server 1` and `status door`; then pause another.")
  elseif settings.scratch then
    screen.say("This Redis is private, and goes away when you leave.")
    screen.say("Try `acquire door`, then `pause 3s` and watch; then `restart`, and `pause 10s`.")
  end
  screen.say("Type `help` for the commands, or any Lua.")
end

---@param settings table<string, string>
---@return integer exit_status
local function run_console(settings)
  jit.off() -- compiled loops ignore Ctrl-C
  jit.flush()
  local session = {
    prefix = settings.prefix,
    policy = settings.policy,
    events = require("leasedog.console.events").new(),
    watches = {},
    groups = {},
    line_number = 0,
    is_piped = not host.is_terminal(0),
    is_guarded = not host.is_terminal(0) and not settings.keeps_going,
    stops_on_failure = settings.stops_on_failure ~= nil,
    allows_daemons = settings.allows_daemons ~= nil,
  }
  local options = session.events:listeners()
  if settings.scratch then
    local start = settings.quorum and testing.start_quorum or testing.start_redis
    local redis, outcome, detail = start { prefix = settings.prefix }
    if not redis then
      screen.complain("leasedog", "cannot start a scratch Redis: " .. detail)
      return leasedog.exit_statuses[outcome]
    end
    session.scratch, settings.url = redis, redis.url
    options.policy_source = not settings.policy and SCRATCH_POLICY or nil
  end
  local engine, exit_status = connect(settings, options)
  if not engine then
    return exit_status --[[@as integer]]
  end
  host.catch_signals()
  session.engine = engine
  engine:dispatch()
  if not session.is_piped then
    greet(settings, session.events)
  end
  session.events.is_on = true
  exit_status = require("leasedog.console.repl")(session)
  session.events.is_on = false
  if session.scratch then
    session.scratch:resume()
  end
  host.interruptible(engine.close, engine)
  return exit_status == 0 and session.is_piped and session.events.has_callback_failed and 1
    or exit_status
end

---@param settings table<string, string> from core/cli/console/commands.c
---@return integer exit_status
return function(settings)
  return settings.command == "console" and run_console(settings) or run_operator_command(settings)
end
