-- A coroutine that yields where a script would block.
local core = require "leasedog.core"
local holdings = require "leasedog.holdings"

local unpack = table.unpack or unpack -- luacheck: ignore 113 143

---Its own timer, and its own sleeper, so that a wait allocates nothing.
---@class leasedog.Task: leasedog.Timer, leasedog.Sleeper
---@field loop leasedog.Loop
---@field thread thread
---@field held leasedog.Holdings
local Task = {}
Task.__index = Task

local PARKED = {}

-- Lua 5.4 leaves a failed coroutine's to-be-closed variables open until it is told.
local close_thread = rawget(coroutine, "close") or function()
  return true
end

---@param loop leasedog.Loop
---@param body function
---@param ... any
function Task.spawn(loop, body, ...)
  local start = body
  if select("#", ...) > 0 then
    local arguments, count = { ... }, select("#", ...)
    start = function()
      return body(unpack(arguments, 1, count))
    end
  end
  local task = setmetatable({ loop = loop, thread = coroutine.create(start), held = {} }, Task)
  loop.unfinished = loop.unfinished + 1
  loop.timers:add(task, core.now_ms())
end

---@param self leasedog.Task
---@param succeeded boolean
---@param problem any
local function finish(self, succeeded, problem)
  self.loop.unfinished = self.loop.unfinished - 1
  if not succeeded then
    self.loop:report(type(problem) == "string" and debug.traceback(self.thread, problem) or problem)
    local is_closed, close_problem = close_thread(self.thread)
    if not is_closed and close_problem ~= problem then
      self.loop:report(close_problem)
    end
  end
  holdings.release_all(self.held)
end

---@param ... any what park() returns
function Task:wake(...)
  local loop = self.loop
  loop.timers:remove(self)
  loop.task = self
  local succeeded, result = coroutine.resume(self.thread, ...)
  loop.task = nil
  if result == PARKED then
    return
  elseif coroutine.status(self.thread) == "dead" then
    finish(self, succeeded, result)
  else -- a bare coroutine.yield() lets the others run
    loop.timers:add(self, core.now_ms())
  end
end

Task.fire = Task.wake

---@async
---@param timeout_ms number
---@return any ... what wake() was given; nothing after the timeout
function Task:park(timeout_ms)
  if timeout_ms ~= math.huge then
    self.loop.timers:add(self, core.now_ms() + timeout_ms)
  end
  return coroutine.yield(PARKED)
end

return Task
