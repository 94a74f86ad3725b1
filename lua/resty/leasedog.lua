-- leasedog for nginx, in the shape of lua-resty-lock. docs/nginx.md is the manual.
local check = require "leasedog.check"
local leasedog = require "leasedog"
local worker = require "resty.leasedog.worker"

local resty = { _VERSION = leasedog.version, configure = worker.configure, engine = worker.engine }

local DEFAULT_TIMEOUT_S = 5
local DEFAULT_EXPTIME_S = 30

local OPTIONS = {
  timeout = "number",
  exptime = "number",
  label = "string",
  on_lost = "function",
  -- lua-resty-lock's polling; a release wakes our waiters by message.
  step = "number",
  ratio = "number",
  max_step = "number",
}

---It is also the timer that ends its hold at exptime, as an aborted request never unlocks.
---@class leasedog.RestyLock: leasedog.Timer
---@field package namespace string
---@field package timeout_s number
---@field package exptime_s number
---@field package label? string
---@field package on_lost? function
---@field package held? leasedog.Lock
---@field package asked_ms? number
---@field package expiry_ms? number
local RestyLock = {}
RestyLock.__index = RestyLock

---@param seconds number?
---@param what string
---@return string? problem
local function check_seconds(seconds, what)
  if seconds and (seconds < 0 or seconds ~= seconds) then
    return ("%s is %s; give zero or more seconds"):format(what, seconds)
  end
end

---@param namespace string what lua-resty-lock calls the dictionary; keys become "namespace:key"
---@param options? { timeout?: number, exptime?: number, label?: string, on_lost?: function }
---@return leasedog.RestyLock? lock
---@return string? problem
function resty.new(_, namespace, options)
  check.type(namespace, "string", "the first argument of resty_lock:new()")
  options = check.options(options, OPTIONS)
  local problem = check_seconds(options.timeout, "timeout")
    or check_seconds(options.exptime, "exptime")
  if problem then
    return nil, problem
  end
  local lock = setmetatable({
    namespace = namespace == "" and "" or namespace .. ":",
    timeout_s = options.timeout or DEFAULT_TIMEOUT_S,
    exptime_s = options.exptime or DEFAULT_EXPTIME_S,
    label = options.label,
    on_lost = options.on_lost,
  }, RestyLock)
  return lock
end

---@param self leasedog.RestyLock
---@param seconds number 0 is never
local function expire_in(self, seconds)
  worker.timers:remove(self)
  self.expiry_ms = seconds > 0 and leasedog.now_ms() + seconds * 1000 or math.huge
  worker.allow_hold(self.expiry_ms - self.asked_ms)
  if self.expiry_ms < math.huge then
    worker.timers:add(self, self.expiry_ms)
  end
end

function RestyLock:fire()
  local held = self.held --[[@as leasedog.Lock]]
  if held:release() then
    ngx.log(ngx.WARN, "leasedog: ", tostring(held), " was not unlocked within its exptime")
    held._loop:call(self.on_lost, held, "expired", "the lock's exptime ran out")
  end
end

---Waits by one of the engine's methods. lua-resty-lock calls a failed try a timeout too.
---@param self leasedog.RestyLock
---@param method "acquire"|"wait_for_release"
---@param key any
---@param options table
---@return number? elapsed_s
---@return any result or the outcome
---@return string? detail
local function wait(self, method, key, options)
  if key == nil then
    return nil, "nil key"
  elseif type(key) ~= "number" then
    check.type(key, "string", "a key")
  end
  local engine, outcome, detail = worker.engine()
  local started_ms, result = leasedog.now_ms(), nil
  if engine then
    options.wait = self.timeout_s * 1000
    result, outcome, detail = engine[method](engine, self.namespace .. key, options)
  end
  if not result then
    return nil, outcome == "busy" and "timeout" or outcome, detail
  end
  return (leasedog.now_ms() - started_ms) / 1000, result
end

---@param key string|number
---@return number? elapsed_s
---@return string? outcome "timeout", "unavailable" and so on
---@return string? detail
function RestyLock:lock(key)
  if self.held then
    return nil, "locked"
  end
  local options = { label = self.label, on_lost = self.on_lost }
  local elapsed_s, result, detail = wait(self, "acquire", key, options)
  if not elapsed_s then
    return nil, result, detail
  elseif self.held then -- another light thread used this object meanwhile
    result:release()
    return nil, "locked"
  end
  self.held, self.asked_ms = result, leasedog.now_ms() - elapsed_s * 1000
  expire_in(self, self.exptime_s)
  return elapsed_s
end

---Waits until nobody holds `key`, and takes nothing, so that all waiters go on together.
---@param key string|number
---@return number? elapsed_s
---@return string? outcome
---@return string? detail
function RestyLock:wait_for_release(key)
  local elapsed_s, outcome, detail = wait(self, "wait_for_release", key, {})
  if not elapsed_s then
    return nil, outcome, detail
  end
  return elapsed_s
end

---@return boolean
function RestyLock:is_held()
  return self.held ~= nil and self.held:is_held() and leasedog.now_ms() < self.expiry_ms
end

---@return string? token the fencing token
function RestyLock:token()
  return self.held and self.held:token()
end

---Never yields, so it works in every phase.
---@param cooldown_s? number how much longer the key stays taken
---@return 1? unlocked
---@return string? outcome "unlocked" or "lost"
function RestyLock:unlock(cooldown_s)
  check.optional(cooldown_s, "number", "a cooldown")
  if not self.held then
    return nil, "unlocked"
  end
  local was_held = self:is_held()
  local _, outcome, detail = self.held:release(cooldown_s and { cooldown = cooldown_s * 1000 })
  if outcome == "invalid" then
    return nil, detail
  end
  worker.timers:remove(self)
  self.held = nil
  if not was_held then
    return nil, "lost"
  end
  return 1
end

---Restarts the exptime from now.
---@param seconds? number default: the exptime given to new()
---@return true? extended
---@return string? outcome "unlocked" or "lost"
function RestyLock:expire(seconds)
  check.optional(seconds, "number", "an exptime")
  local problem = check_seconds(seconds, "exptime")
  if problem or not self:is_held() then
    return nil, problem or self.held and "lost" or "unlocked"
  end
  expire_in(self, seconds or self.exptime_s)
  return true
end

return resty
