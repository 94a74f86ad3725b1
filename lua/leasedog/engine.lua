-- The engine: its tasks, its place in a host's loop, its policy and its metrics.
-- acquiring.lua, queries.lua and watching.lua add the methods that go to Redis.
local Task = require "leasedog.task"
local check = require "leasedog.check"
local core = require "leasedog.core"
local waiting = require "leasedog.waiting"

---@class leasedog.Engine
---@field _loop leasedog.Loop
local Engine = {}
Engine.__index = Engine

---@param self any
---@return leasedog.Loop
local function loop_of(self)
  if getmetatable(self) ~= Engine then
    check.misuse("call an engine's methods with a colon, as in engine:acquire(name)")
  end
  return self._loop
end
Engine._loop_of = loop_of

---@param self leasedog.Engine
---@return leasedog.Loop
local function task_loop_of(self)
  local loop = loop_of(self)
  if loop.host then
    check.misuse("this engine's host schedules the coroutines; use the host's own threads")
  end
  return loop
end

---Adds a task, which starts at the next run, wait or dispatch. It releases its locks when it ends.
---@param body function
---@param ... any passed to `body`
---@return true? spawned
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:spawn(body, ...)
  local loop = task_loop_of(self)
  check.type(body, "function", "a task")
  if loop.is_closed then
    return nil, "closed", core.outcomes.closed
  end
  Task.spawn(loop, body, ...)
  return true
end

---Blocks until no task, observer or callback is outstanding, or the engine closes.
function Engine:run()
  local loop = task_loop_of(self)
  if loop.dispatcher then
    check.misuse("engine:run() cannot be called from a task or a callback")
  end
  while loop.unfinished > 0 and not loop.is_closed do
    waiting.step(loop, math.huge)
  end
end

local function do_nothing() end

---Waits, while callbacks and other tasks run.
---@param duration leasedog.Duration
---@return true? slept
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:sleep(duration)
  local loop = loop_of(self)
  local duration_ms, problem = check.duration(duration, "the time to sleep", true)
  if not duration_ms then -- nobody checks what a sleep returns
    check.misuse("%s", problem)
  end
  waiting.check(loop)
  -- A task that sleeps after the close never wakes, so that its loop cannot spin.
  if loop.task then
    loop.task:park(loop.is_closed and math.huge or math.min(duration_ms or 0, 2 ^ 53))
  elseif not loop.is_closed then
    waiting.await({ _loop = loop, _abandon = do_nothing }, duration_ms or 0)
  end
  if loop.is_closed then
    return nil, "closed", core.outcomes.closed
  end
  return true
end

---Whether the engine is connected at this moment. No I/O.
---@return true? is_connected
---@return leasedog.Outcome? outcome "unavailable", "denied" or "closed"
---@return string? detail
function Engine:link_state()
  return loop_of(self).handle:link_state()
end

---@return integer? descriptor readable while a dispatch has events to run
function Engine:fd()
  return loop_of(self).handle:fd()
end

---Runs due callbacks and tasks, and never blocks.
---@param max_events? integer default 1,024; the rest stay due
---@return integer count
function Engine:dispatch(max_events)
  check.optional(max_events, "number", "max_events")
  local problem = max_events ~= math.huge and check.whole(max_events or 1, "max_events", 0)
  if problem then
    check.misuse("%s", problem)
  end
  return loop_of(self):turn(max_events or waiting.EVENTS_PER_TURN)
end

---@return number? timeout_ms until a task is due, which the descriptor does not announce
function Engine:timeout_ms()
  local timeout_ms = loop_of(self):timeout_ms()
  return timeout_ms < 2 ^ 52 and timeout_ms or nil
end

---Says that the program is alive, for the policy's stall_limit.
function Engine:progress()
  loop_of(self).handle:progress()
end

---Releases what is held and ends every wait, within `close_timeout`. Closing twice is harmless.
function Engine:close()
  loop_of(self):close()
end
Engine.__close = Engine.close

---Calls a method of the binding whose arguments are C strings.
---@param self leasedog.Engine
---@param method string
---@param what string
---@param ... any
---@return true? succeeded
---@return leasedog.Outcome? outcome
---@return string? detail
local function call_with_text(self, method, what, ...)
  local handle = loop_of(self).handle
  for index = 1, select("#", ...) do
    local text = select(index, ...)
    check.type(text, "string", what)
    local problem = check.no_nul(text, what)
    if problem then
      return nil, "invalid", problem
    end
  end
  return handle[method](handle, ...)
end

---Replaces the `username` and `password` given to connect. Open connections authenticate again.
---@param username string?
---@param password string
---@return true? stored
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:set_credentials(username, password)
  return call_with_text(self, "set_credentials", "a username or password", username or "", password)
end

---@param policy string a file's path, or a shipped policy's name
---@return true? loaded
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:load_policy(policy)
  return call_with_text(self, "load_policy", "a policy's path or name", policy)
end

---@param source string
---@return true? loaded
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:load_policy_source(source)
  local handle = loop_of(self).handle
  check.type(source, "string", "a policy's source")
  return handle:load_policy_source(source)
end

---@return true? loaded
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:reload_policy()
  return loop_of(self).handle:reload_policy()
end

---Overrides one field until the next load.
---@param field string
---@param value string|number a number, a duration, or the text of a Lua expression
---@return true? set
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:set_policy(field, value)
  if value == math.huge then
    value = "math.huge"
  elseif type(value) == "number" then
    value = value == value and ("%.17g"):format(value) or "0/0"
  end
  return call_with_text(self, "set_policy", "a policy's field or value", field, value)
end

---@param format? "table"|"json"
---@return string? settings
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:describe_policy(format)
  check.format(format)
  return loop_of(self).handle:describe_policy(format)
end

---@param format? "table"|"json"|"prometheus"
---@return string? text
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:metrics(format)
  check.format(format)
  return loop_of(self).handle:metrics(format)
end

---The metrics as numbers, keyed as Prometheus names them, less the "leasedog_".
---@return table<string, number>? values
---@return leasedog.Outcome? outcome
---@return string? detail
function Engine:stats()
  return loop_of(self).handle:stats()
end

---@return string
function Engine:__tostring()
  return self._loop.is_closed and "leasedog engine (closed)" or "leasedog engine"
end

return Engine
