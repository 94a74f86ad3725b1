-- leasedog for nginx, in the shape of lua-resty-lock. docs/nginx.md is the manual.
local check = require "leasedog.check"
local leasedog = require "leasedog"
local worker = require "resty.leasedog.worker"

---As in lua-resty-lock, the module is also the class, and callers may read the first three fields.
---@class leasedog.RestyLock
---@field timeout number in seconds
---@field exptime number in seconds; 0 is no limit
---@field key? any the latest that was locked
---@field package namespace string
---@field package label? string
---@field package on_lost? function
---@field package held? leasedog.Lock
local RestyLock = {
  _VERSION = leasedog.version,
  configure = worker.configure,
  engine = worker.engine,
}
RestyLock.__index = RestyLock

local DEFAULT_TIMEOUT_S, DEFAULT_EXPTIME_S = 5, 30
local MAX_KEY_BYTES = 65535 -- lua-resty-lock's
local MAX_NAME_BYTES, DIGEST_BYTES = 1024, 28 -- the engine's, and SHA-1 in base64

---@param value any a number, or text that spells one
---@param what string
---@param least number
---@return number? seconds
---@return string? problem
local function read_seconds(value, what, least)
  local seconds = tonumber(value)
  if seconds and seconds >= least then
    return seconds
  end
  return nil, ("%s is %s; give zero or more seconds"):format(what, tostring(value))
end

---@param exptime_s number
---@return number hold_ms
local function longest_hold_ms(exptime_s)
  return exptime_s > 0 and exptime_s * 1000 or math.huge
end

---Other options are ignored, since callers of lua-resty-lock pass tables that hold more.
---@param namespace string what lua-resty-lock calls the dictionary; keys become "namespace:key"
---@param options? { timeout?: number, exptime?: number, label?: string, on_lost?: function }
---@return leasedog.RestyLock? lock
---@return string? problem
function RestyLock.new(_, namespace, options)
  if type(namespace) ~= "string" then
    return nil, "dictionary not found"
  end
  options = options or {}
  check.type(options, "table", "the options")
  check.optional(options.label, "string", "label")
  check.optional(options.on_lost, "function", "on_lost")
  local timeout_s, problem = read_seconds(options.timeout or DEFAULT_TIMEOUT_S, "timeout", -1 / 0)
  local exptime_s, other_problem = read_seconds(options.exptime or DEFAULT_EXPTIME_S, "exptime", 0)
  if not (timeout_s and exptime_s) then
    return nil, problem or other_problem
  elseif options.timeout and exptime_s > 0 then
    timeout_s = math.min(timeout_s, exptime_s)
  end
  local lock = setmetatable({
    namespace = namespace == "" and "" or namespace .. ":",
    timeout = timeout_s,
    exptime = exptime_s,
    label = options.label,
    on_lost = options.on_lost,
  }, RestyLock)
  return lock
end

---A name that is too long for the engine keeps its beginning, and ends in a digest of the whole.
---@param self leasedog.RestyLock
---@param key any
---@return string? name
---@return string? problem in lua-resty-lock's words
local function name_of(self, key)
  if not key then
    return nil, "nil key"
  end
  key = tostring(key)
  if key == "" or #key > MAX_KEY_BYTES then
    return nil, key == "" and "empty key" or "key too long"
  end
  local name = self.namespace .. key
  if #name > MAX_NAME_BYTES then
    return name:sub(1, MAX_NAME_BYTES - DIGEST_BYTES) .. ngx.encode_base64(ngx.sha1_bin(name))
  end
  return name
end

---Tries once before it waits. So a free key is had even if the timeout is shorter than a round
---trip, and the time is exactly 0, from which callers conclude that nobody has done their work.
---A try would overtake this worker's waiters, so a request that finds some joins them at once.
---@param self leasedog.RestyLock
---@param method "acquire_async"|"wait_for_release"
---@param name string
---@param options table
---@param accept? fun(lock: leasedog.Lock): boolean
---@return number? elapsed_s
---@return string? outcome
---@return string? detail
local function wait(self, method, name, options, accept)
  local started_ms = leasedog.now_ms()
  local result, outcome, detail = nil, "busy", nil ---@type any, string?, string?
  if not (accept and worker.queued[name] and self.timeout > 0) then
    options.wait = 0
    result, outcome, detail = worker.ask(method, name, options, accept)
    if result then
      return 0
    end
  end
  local was_busy = outcome == "busy"
  options.wait = self.timeout * 1000 - (leasedog.now_ms() - started_ms)
  if options.wait > 0 and (was_busy or outcome == "unavailable" and worker.can_wait()) then
    result, outcome, detail = worker.ask(method, name, options, accept)
  end
  if not result then
    if outcome == "busy" or outcome == "timeout" then
      return nil, "timeout"
    end
    return nil, outcome, detail
  elseif was_busy or result == true or result:has_waited() then
    return math.max(1, math.ceil(leasedog.now_ms() - started_ms)) / 1000
  end
  return 0
end

---@param self leasedog.RestyLock
---@param key any
---@param name string
---@return leasedog.AcquireOptions options
---@return fun(lock: leasedog.Lock): boolean accept makes a grant this object's
local function prepare(self, key, name)
  local hold, hold_ms = worker.new_hold(name, self, self.on_lost), longest_hold_ms(self.exptime)
  local function accept(lock)
    if self.held then -- Another light thread has used this object meanwhile.
      return false
    end
    self.held, self.key, hold.lock = lock, key, lock
    worker.holds[name] = hold
    worker.allow_hold(lock, hold_ms)
    return true
  end
  return { label = self.label, on_lost = hold.on_lost, release_after = hold_ms }, accept
end

---@param key any
---@return number? elapsed_s 0 unless it waited for a holder
---@return string? outcome "timeout", "unavailable" and so on
---@return string? detail
function RestyLock:lock(key)
  local name, problem = name_of(self, key)
  if not name or self.held then
    return nil, problem or "locked"
  end
  return wait(self, "acquire_async", name, prepare(self, key, name))
end

---Waits until nobody holds `key`, and takes nothing, so that all waiters go on together.
---@param key any
---@return number? elapsed_s
---@return string? outcome
---@return string? detail
function RestyLock:wait_for_release(key)
  local name, problem = name_of(self, key)
  if not name then
    return nil, problem
  end
  return wait(self, "wait_for_release", name, {})
end

---@return boolean
function RestyLock:is_held()
  return self.held ~= nil and self.held:is_held()
end

---@return string? token the fencing token
function RestyLock:token()
  return self.held and self.held:token()
end

---Never yields, so it works in every phase. Callers of lua-resty-lock often pass the key, which it
---ignores, so only a positive number that is not the key is a cooldown.
---@param cooldown_s? any how much longer the key stays taken
---@return 1? unlocked
---@return string? outcome "unlocked" or "lost"
function RestyLock:unlock(cooldown_s)
  local held = self.held
  if not held then
    return nil, "unlocked"
  end
  local cools = type(cooldown_s) == "number"
    and cooldown_s > 0
    and tostring(cooldown_s) ~= tostring(self.key)
  local was_held, outcome, detail = held:release(cools and { cooldown = cooldown_s * 1000 } or nil)
  if outcome == "invalid" then
    return nil, detail
  end
  worker.forget_hold(held)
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
  if not self.held then
    return nil, "unlocked"
  end
  local exptime_s, problem = read_seconds(seconds or self.exptime, "exptime", 0)
  if not exptime_s then
    return nil, problem
  end
  local hold_ms = longest_hold_ms(exptime_s)
  local is_extended, outcome, detail = self.held:release_after(hold_ms)
  if not is_extended then
    return nil, outcome == "invalid" and detail or "lost"
  end
  worker.allow_hold(self.held, hold_ms)
  return true
end

return RestyLock
