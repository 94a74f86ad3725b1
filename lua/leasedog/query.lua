-- A request that takes no lock and has one answer, which its caller waits for or is called with.
local check = require "leasedog.check"
local waiting = require "leasedog.waiting"

---@alias leasedog.Callback fun(value: any, outcome?: leasedog.Outcome, detail?: string)

---@class leasedog.Query: leasedog.Request
---@field _shape? fun(value: any): any, leasedog.Outcome?, string? turns the answer into the result
---@field _statuses? leasedog.Status[] what a listing has found, and not yet handed over
---@field _is_streaming? boolean whether each page of a listing is an answer
---@field _failure? { [1]: leasedog.Outcome, [2]: string } how a listing ended
local Query = {}
Query.__index = Query

---@param loop leasedog.Loop
---@param shape? function
---@return leasedog.Query
function Query._new(loop, shape)
  return setmetatable({ _loop = loop, _shape = shape }, Query)
end

---Starts the query. With a callback it returns the query; without, it waits for the result.
---@param callback? leasedog.Callback
---@param method string the binding's
---@param ... any
---@return any ...
function Query:_ask(callback, method, ...)
  check.optional(callback, "function", "the callback")
  if not callback then
    waiting.check(self._loop)
  end
  local started, outcome, detail = self._loop:start(self, method, ...)
  if not started then
    return nil, outcome, detail
  elseif callback then
    waiting.call_back(self, callback)
    return self
  end
  local value, extra
  value, outcome, detail, extra = waiting.await(self, math.huge)
  if outcome then
    return nil, outcome, detail, extra
  end
  return value
end

---@param self leasedog.Query
---@param outcome? leasedog.Outcome
---@param detail? string
---@param value any
local function conclude(self, outcome, detail, value)
  if outcome then
    waiting.answer(self, nil, outcome, detail, value)
  elseif self._shape then
    waiting.answer(self, self._shape(value))
  else
    waiting.answer(self, value)
  end
end

function Query:_on_answered(outcome, detail, value)
  self._loop:forget(self)
  conclude(self, outcome, detail, value)
end

-- A watch is a lock handle to the library, so it has to be given back.

function Query:_on_acquired(_, _, token)
  self._loop.handle:release(self._number)
  conclude(self, nil, nil, token)
end

function Query:_on_refused(outcome, detail)
  self._loop.handle:release(self._number)
  conclude(self, outcome, detail)
end

function Query:_on_released()
  self._loop:forget(self)
end

---@param self leasedog.Query
---@param page? leasedog.Status[]
local function gather(self, page)
  local statuses = self._statuses --[[@as leasedog.Status[] ]]
  for _, status in ipairs(page or {}) do
    statuses[#statuses + 1] = status
  end
end

function Query:_on_page(_, _, page)
  gather(self, page)
  if self._is_streaming then
    conclude(self, nil, nil, self._statuses)
  end
end

function Query:_on_last_page(outcome, detail, page)
  gather(self, page)
  self._failure = outcome and { outcome, detail }
  self:_on_answered(outcome, detail, not outcome and self._statuses or nil)
end

---Ends a wait with "cancelled", or a listing early. Other queries run to their end.
function Query:cancel()
  if self._number then
    self._loop.handle:cancel(self._number)
  end
end
Query._abandon = Query.cancel

return Query
