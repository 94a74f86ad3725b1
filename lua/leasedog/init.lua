-- Distributed locks on Redis, kept alive by a watchdog. docs/lua.md is the manual.
local core = require "leasedog.core"

local VERSION = "0.1.0"
if core.version ~= VERSION then
  local mismatch = "leasedog: the Lua files are version %s but leasedog.core is %s; reinstall both"
  error(mismatch:format(VERSION, tostring(core.version)), 0)
end

local Engine = require "leasedog.engine"
local Loop = require "leasedog.loop"
local check = require "leasedog.check"
local waiting = require "leasedog.waiting"
require "leasedog.acquiring"
require "leasedog.leaders"
require "leasedog.queries"
require "leasedog.watching"

---@alias leasedog.Duration number|string milliseconds, or text such as "1.5s"
---@alias leasedog.Wait leasedog.Duration|boolean true and math.huge are for ever; false is 0
---@alias leasedog.Kind "exclusive"|"fenced"|"fair"|"read"|"write"|"permit"|"leader"
---@alias leasedog.Outcome string a key of leasedog.outcomes

---@class leasedog.ConnectOptions
---@field url? string default: $LEASEDOG_URL, else redis://127.0.0.1:6379
---@field username? string
---@field password? string in place of the URL's
---@field policy? string a file's path, or a shipped policy's name
---@field policy_source? string
---@field watch_policy? boolean default true
---@field prefix? string
---@field wait? leasedog.Wait for the connection; default 10 s; false or 0 does not wait
---@field max_locks? integer
---@field close_timeout? leasedog.Duration
---@field log? fun(notice: string, message: string)
---@field on_error? fun(error: any) takes the errors of callbacks and tasks, which otherwise raise
---@field on_lock_event? fun(lock: leasedog.Lock, event: string, reason?: string, detail?: string)
---@field host? leasedog.Host

local DEFAULT_CONNECT_WAIT_MS = 10000
local OPTIONS = check.CONNECT_OPTIONS

local leasedog = {
  version = VERSION,
  outcomes = core.outcomes, ---@type table<string, string> each outcome's text
  exit_statuses = core.exit_statuses, ---@type table<string, integer> by outcome
  reasons = core.reasons, ---@type table<string, string> each reason's text
  kinds = core.kinds, ---@type leasedog.Kind[]
  now_ms = core.now_ms, ---@type fun(): number the clock that leases are on
}

---@param options leasedog.ConnectOptions
---@return string? problem
local function find_problem(options)
  if options.username and not options.password then
    return "the option username needs the option password"
  end
  for key, value in core.entries(options) do
    local problem = OPTIONS[key] == "string" and check.no_nul(value, key)
    if problem then
      return problem
    end
  end
  return options.max_locks and check.whole(options.max_locks, "max_locks", 1)
end

---@param options leasedog.ConnectOptions
---@return any handle
---@return leasedog.Outcome? outcome
---@return string? detail
local function open(options)
  local close_timeout_ms, problem = check.duration(options.close_timeout or 0, "close_timeout")
  problem = problem or find_problem(options)
  if problem then
    return nil, "invalid", problem
  end
  return core.open(
    options.url,
    options.policy,
    options.policy_source,
    options.watch_policy ~= false,
    options.prefix,
    options.max_locks or 0,
    math.max(close_timeout_ms or 0, options.close_timeout and 1 or 0), -- 0 means the default in C
    options.log ~= nil,
    options.username,
    options.password
  )
end

---@param handle any
---@param wait_ms number
---@return true? connected
---@return leasedog.Outcome? outcome
---@return string? detail
local function await_connection(handle, wait_ms)
  local deadline_ms = core.now_ms() + wait_ms
  while true do
    local started_ms = core.now_ms()
    local slice_ms = math.max(1, math.min(waiting.SLICE_MS, math.ceil(deadline_ms - started_ms)))
    local connected, outcome, detail = handle:await_connection(slice_ms)
    -- A failed attempt ends the slice early, or else the next one at once.
    local has_failed = outcome ~= "unavailable" or core.now_ms() - started_ms < slice_ms - 1
    if connected or has_failed then
      return connected, outcome, detail
    elseif core.now_ms() >= deadline_ms then
      return nil, outcome, (detail:gsub("within %d+ ms$", ("within %.0f ms"):format(wait_ms)))
    end
  end
end

---Opens an engine, which from then on reconnects by itself.
---@param options? leasedog.ConnectOptions|string the options, or just the URL
---@return leasedog.Engine? engine
---@return leasedog.Outcome? outcome
---@return string? detail
function leasedog.connect(options)
  if type(options) == "string" then
    options = { url = options }
  end
  options = check.connect_options(options)
  local wait_ms, problem = check.wait(options.wait, DEFAULT_CONNECT_WAIT_MS)
  if not wait_ms then
    return nil, "invalid", problem
  end
  local handle, outcome, detail = open(options)
  if not handle then
    return nil, outcome, detail
  elseif wait_ms > 0 then
    local succeeded, result
    succeeded, result, outcome, detail = pcall(await_connection, handle, wait_ms)
    if not succeeded or not result then
      handle:close {}
      if not succeeded then
        error(result, 0)
      end
      return nil, outcome, detail
    end
  end
  local engine = setmetatable({ _loop = Loop.new(handle, options) }, Engine)
  return engine
end

---@param text string such as "250ms" or "1m30s"
---@param bare_unit_ms? integer what a bare number counts in; default 1
---@return number? duration_ms
---@return leasedog.Outcome? outcome
---@return string? detail
function leasedog.parse_duration(text, bare_unit_ms)
  check.type(text, "string", "a duration")
  return core.parse_duration(text, bare_unit_ms or 1)
end

---Loads a policy and tries its functions, with no engine and no Redis.
---@param policy string a file's path, or a shipped policy's name
---@param format? "table"|"json"
---@return string? settings
---@return leasedog.Outcome? outcome
---@return string? detail
function leasedog.check_policy(policy, format)
  check.type(policy, "string", "a policy's path or name")
  check.format(format)
  local problem = check.no_nul(policy, "a policy's path or name")
  if problem then
    return nil, "invalid", problem
  end
  return core.check_policy(policy, format)
end

return leasedog
