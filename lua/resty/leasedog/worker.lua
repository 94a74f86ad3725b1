-- The engine of this nginx worker. Requests wait on semaphores, and one timer, the pump, posts
-- them: it sleeps on a Unix socket that the engine's side writes to when events are due.
local Timers = require "leasedog.timers"
local check = require "leasedog.check"
local core = require "leasedog.core"
local leasedog = require "leasedog"
local semaphore = require "ngx.semaphore"

local worker = {
  timers = Timers.new(), -- fired by the pump, and unlike nginx's they are cheap to cancel
}

local EVENTS_PER_TURN = 256
local LONGEST_SEMAPHORE_WAIT_MS = 3600 * 1000
local PUMP_SILENCE_MS = 2000 -- nginx drops a timer without a word when too many are running
local PROXY_MAX_HOLD_MS = 60 * 1000
local DAY_MS = 24 * 3600 * 1000
local LINGER_MS = 200 -- in an exiting worker, since the engine was last asked for

local YIELDING_PHASES = {
  server_rewrite = true,
  rewrite = true,
  access = true,
  content = true,
  preread = true,
  timer = true,
  ssl_cert = true,
  ssl_client_hello = true,
  ssl_session_fetch = true,
}

local LOG_LEVELS = { connected = ngx.INFO, policy_loaded = ngx.NOTICE, policy_print = ngx.NOTICE }

local settings = {} ---@type leasedog.ConnectOptions
local engine ---@type leasedog.Engine?
local pump ---@type { seen_ms: number }? the one in charge
local used_ms = 0
local max_hold_ms = math.huge -- of the default policy; a configured one is left alone
local signals = setmetatable({}, { __mode = "k" })

---@class leasedog.NginxSignal: leasedog.Signal
---@field semaphore any
local Signal = {}
Signal.__index = Signal

---@param timeout_ms number
function Signal:wait(timeout_ms)
  repeat
    local slice_ms = math.min(timeout_ms, LONGEST_SEMAPHORE_WAIT_MS)
    local is_posted, problem = self.semaphore:wait((slice_ms + 0.5) / 1000) -- nginx truncates
    assert(is_posted or problem == "timeout", problem)
    timeout_ms = timeout_ms - slice_ms
  until is_posted or timeout_ms <= 0
end

---nginx kills an aborted request's coroutine without unwinding it; the semaphore shows that.
---@return boolean
function Signal:is_awaited()
  return self.semaphore:count() < 0
end

---@return boolean
function Signal:notify()
  return self:is_awaited() and self.semaphore:post(1)
end

---@return boolean
local function may_pump_end()
  if not ngx.worker.exiting() or worker.timers.count > 0 then
    return false
  end
  for signal in pairs(signals) do
    if signal:is_awaited() then
      return false
    end
  end
  return leasedog.now_ms() - used_ms > LINGER_MS
end

---@param pumped leasedog.Engine
---@return any socket nil on failure
local function connect_relay(pumped)
  local path, _, problem = pumped._loop.handle:open_relay(os.getenv("TMPDIR") or "/tmp")
  local socket, is_connected = ngx.socket.tcp(), false
  if path then
    socket:settimeout(10 * PUMP_SILENCE_MS)
    is_connected, problem = socket:connect("unix:" .. path)
  end
  if is_connected then
    return socket
  end
  ngx.log(ngx.ERR, "leasedog: polling, which is slower: ", problem)
end

---@param this { seen_ms: number }
---@param pumped leasedog.Engine
local function run_pump(_, this, pumped)
  local socket = pump == this and connect_relay(pumped)
  while pump == this and not may_pump_end() do
    local count = pumped:dispatch(EVENTS_PER_TURN)
    this.seen_ms = leasedog.now_ms()
    worker.timers:fire_due(this.seen_ms, math.huge)
    if count == EVENTS_PER_TURN or not socket then
      ngx.sleep(socket and 0.001 or 0.005)
    elseif not socket:receiveany(4096) then
      break
    end
  end
  if pump == this then
    pump = nil
  end
  if socket then
    socket:close()
  end
end

local function keep_pumping()
  used_ms = leasedog.now_ms()
  if not pump or used_ms - pump.seen_ms > PUMP_SILENCE_MS then
    pump = { seen_ms = used_ms }
    local is_started, problem = ngx.timer.at(0, run_pump, pump, engine)
    if not is_started then
      pump = nil
      error("leasedog: cannot start the timer that wakes waiters: " .. problem, 0)
    end
  end
end

local host = {}

---@return string?
function host.obstacle()
  local phase = ngx.get_phase()
  if not YIELDING_PHASES[phase] then
    return ("in nginx's %s phase; use acquire_async, or ngx.timer.at"):format(phase)
  elseif not core.can_yield() then
    return "here: nginx cannot yield across a C function, such as require or table.sort"
  end
  keep_pumping()
end

---In ngx.ctx, because nginx reuses a finished request's coroutine for another.
---@return table
function host.storage()
  local context, thread = ngx.ctx, coroutine.running() or true
  local by_thread = context[host] or {}
  context[host], by_thread[thread] = by_thread, by_thread[thread] or {}
  return by_thread[thread]
end

---@return leasedog.Signal
function host.new_signal()
  local signal = setmetatable({ semaphore = assert(semaphore.new(0)) }, Signal)
  signals[signal] = true
  return signal
end

---@param notice string
---@param message string
local function log_notice(notice, message)
  ngx.log(LOG_LEVELS[notice] or ngx.WARN, "leasedog: ", message)
end

---@param problem any
local function log_error(problem)
  ngx.log(ngx.ERR, "leasedog: a callback failed: ", tostring(problem))
end

---@param options leasedog.ConnectOptions
function worker.configure(options)
  if engine then
    error("leasedog: configure comes too late; call it in init_by_lua or init_worker_by_lua", 2)
  end
  settings = check.connect_options(options)
end

---@return leasedog.Engine? engine
---@return leasedog.Outcome? outcome
---@return string? detail
local function open()
  local options = { log = log_notice, on_error = log_error }
  for key, value in pairs(settings) do
    options[key] = value
  end
  local is_default_policy = not (options.policy or options.policy_source)
  options.policy = is_default_policy and "proxy" or options.policy
  options.wait, options.host = false, host
  local opened, outcome, detail = leasedog.connect(options)
  if opened and is_default_policy then
    max_hold_ms = PROXY_MAX_HOLD_MS
  end
  return opened, outcome, detail
end

---Opens the engine on first use, without waiting for Redis.
---@return leasedog.Engine? engine
---@return leasedog.Outcome? outcome
---@return string? detail
function worker.engine()
  local phase = ngx.get_phase()
  if phase == "init" then
    error("leasedog: an engine cannot cross nginx's fork; ask for it in init_worker_by_lua", 2)
  elseif not engine then
    local outcome, detail
    engine, outcome, detail = open()
    if not engine then
      ngx.log(ngx.ERR, "leasedog: ", detail)
      return nil, outcome, detail
    end
  end
  if phase ~= "exit_worker" then
    keep_pumping()
  end
  return engine
end

---Lifts the default policy's max_hold, if it would end a hold before its exptime does.
---@param hold_ms number
function worker.allow_hold(hold_ms)
  if engine and hold_ms > max_hold_ms then
    max_hold_ms = hold_ms < DAY_MS and math.ceil(2 * hold_ms) or math.huge
    assert(engine:set_policy("max_hold", max_hold_ms < math.huge and max_hold_ms or "false"))
  end
end

return worker
