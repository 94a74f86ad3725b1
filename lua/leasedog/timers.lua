-- A binary heap of timers: earliest first, and in the order they were added when times are equal.

---@class leasedog.Timer
---@field package due_ms? number
---@field package order? integer
---@field package position? integer
---@field fire fun(timer: any)

---@class leasedog.Timers
---@field [integer] leasedog.Timer
---@field count integer
---@field added integer
local Timers = {}
Timers.__index = Timers

---@return leasedog.Timers
function Timers.new()
  return setmetatable({ count = 0, added = 0 }, Timers)
end

---@param a leasedog.Timer
---@param b leasedog.Timer
---@return boolean
local function is_before(a, b)
  return a.due_ms < b.due_ms or (a.due_ms == b.due_ms and a.order < b.order)
end

---Puts `timer` where it belongs, starting from the hole at `position`.
---@param heap leasedog.Timers
---@param timer leasedog.Timer
---@param position integer
local function settle(heap, timer, position)
  while true do
    local other, child = math.floor(position / 2), position * 2
    if other == 0 or not is_before(timer, heap[other]) then
      other = child < heap.count and is_before(heap[child + 1], heap[child]) and child + 1 or child
      if other > heap.count or not is_before(heap[other], timer) then
        break
      end
    end
    heap[position], heap[other].position = heap[other], position
    position = other
  end
  heap[position], timer.position = timer, position
end

---@param timer leasedog.Timer
---@param due_ms number
function Timers:add(timer, due_ms)
  self.count, self.added = self.count + 1, self.added + 1
  timer.due_ms, timer.order = due_ms, self.added
  settle(self, timer, self.count)
end

---Does nothing to a timer that is not in the heap.
---@param timer leasedog.Timer
function Timers:remove(timer)
  local position = timer.position
  if position then
    local last = self[self.count]
    self[self.count], self.count, timer.position = nil, self.count - 1, nil
    if last ~= timer then
      settle(self, last, position)
    end
  end
end

---@return number due_ms math.huge if there is no timer
function Timers:next_due_ms()
  return self.count > 0 and self[1].due_ms or math.huge
end

---Fires what is due. Timers added meanwhile wait for the next call, so that none can starve I/O.
---@param now_ms number
---@param most number
---@return integer fired
function Timers:fire_due(now_ms, most)
  local newest, fired = self.added, 0
  while fired < most and self.count > 0 and self[1].due_ms <= now_ms and self[1].order <= newest do
    local timer = self[1]
    self:remove(timer)
    fired = fired + 1
    timer:fire()
  end
  return fired
end

return Timers
