-- What `top` knows: the latest listing, and what it has learned from the ones before.
local core = require "leasedog.core"
local describe = require "leasedog.console.describe"

---@class leasedog.console.Seen
---@field status leasedog.Status
---@field left_ms? number
---@field lease_ms number the most lease it was seen to have; Redis stores only what is left
---@field age_ms? number
---@field is_age_a_minimum? boolean the lock does not tell its age, so it counts from first sight

---@class leasedog.console.Heat
---@field name string
---@field waiting? integer in the latest listing
---@field changes integer of holder
---@field score number fades with each listing

---@class leasedog.console.Survey
---@field locks leasedog.console.Seen[]
---@field contended leasedog.console.Heat[] hottest first
---@field waiting integer
---@field taken_ms? number
---@field private by_name table<string, leasedog.console.Seen>
local Survey = {}
Survey.__index = Survey

local MAX_CONTENDED, FADING, COLD_SCORE = 100, 0.9, 0.1

---@return leasedog.console.Survey
function Survey.new()
  return setmetatable({ locks = {}, contended = {}, waiting = 0, by_name = {} }, Survey)
end

---@param status leasedog.Status
---@return string?
local function holder_id(status)
  return status.holders[1] and status.holders[1].id
end

---@param status leasedog.Status
---@param before? leasedog.console.Seen the same hold, in the previous listing
---@param elapsed_ms number
---@return leasedog.console.Seen
local function see(status, before, elapsed_ms)
  local left_ms, age_ms = describe.lease_left_ms(status), (status.holders[1] or {}).age_ms
  return {
    status = status,
    left_ms = left_ms,
    lease_ms = math.max(left_ms or 0, before and before.lease_ms or 1),
    age_ms = age_ms or before and before.age_ms + elapsed_ms or 0,
    is_age_a_minimum = not age_ms,
  }
end

---@param heats table<string, leasedog.console.Heat>
---@return leasedog.console.Heat[]
local function hottest(heats)
  local list = {}
  for _, heat in core.entries(heats) do
    list[#list + 1] = heat.score > COLD_SCORE and heat or nil
  end
  table.sort(list, function(a, b)
    return a.score > b.score or a.score == b.score and a.name < b.name
  end)
  return { unpack(list, 1, math.min(#list, MAX_CONTENDED)) }
end

---@param statuses leasedog.Status[]
---@param now_ms number
function Survey:take(statuses, now_ms)
  local previous, heats = self.by_name, {}
  for _, heat in ipairs(self.contended) do
    heat.score, heat.waiting, heats[heat.name] = heat.score * FADING, nil, heat
  end
  self.locks, self.by_name, self.waiting = {}, {}, 0
  for _, status in ipairs(statuses) do
    local name, waiting = status.name, status.waiting or 0
    local before = previous[name]
    local changes = before and holder_id(before.status) ~= holder_id(status) and 1 or 0
    if not self.by_name[name] then
      self.by_name[name] =
        see(status, changes == 0 and before or nil, now_ms - (self.taken_ms or 0))
      self.locks[#self.locks + 1], self.waiting = self.by_name[name], self.waiting + waiting
    end
    if waiting + changes > 0 then
      local heat = heats[name] or { name = name, score = 0, changes = 0 }
      heat.score, heat.changes = heat.score + waiting + changes, heat.changes + changes
      heat.waiting, heats[name] = status.waiting, heat
    end
  end
  self.contended, self.taken_ms = hottest(heats), now_ms
end

---@type { name: string, rank: fun(seen: leasedog.console.Seen): number }[]
Survey.ORDERS = {
  {
    name = "waiters",
    rank = function(seen)
      return -(seen.status.waiting or 0)
    end,
  },
  {
    name = "age",
    rank = function(seen)
      return -seen.age_ms
    end,
  },
  {
    name = "lease left",
    rank = function(seen)
      return seen.left_ms or math.huge
    end,
  },
  {
    name = "name",
    rank = function()
      return 0
    end,
  },
}

---@param order integer an index of ORDERS
function Survey:sort(order)
  local rank = Survey.ORDERS[order].rank
  table.sort(self.locks, function(a, b)
    local first, second = rank(a), rank(b)
    return first < second or first == second and a.status.name < b.status.name
  end)
end

return Survey
