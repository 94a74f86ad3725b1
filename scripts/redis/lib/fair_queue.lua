-- The queue of Redisson's fair lock: a list of owners, and a sorted set of their deadlines. Java
-- waiters move each other's deadlines about, so for ours a set of heartbeats decides.
local clock = require("lib.clock")
local holders = require("lib.holders")
local waiters = require("lib.waiters")
local wake = require("lib.wake")

local fair_queue = { KEY_NAMES = { "lock", "queue", "deadlines", "heartbeats" } }

local JAVA_ALLOWANCE_MS = 300000 -- the default fairLockWaitTimeout

local function is_ours(owner)
  return string.sub(owner, 1, 3) == "ld:"
end

---@param keys table<string, string>
---@param owner string
---@return boolean was_queued
function fair_queue.remove(keys, owner)
  redis.call("ZREM", keys.heartbeats, owner)
  return redis.call("ZREM", keys.deadlines, owner) == 1
    and redis.call("LREM", keys.queue, 1, owner) == 1
end

---Discards overdue heads, but never `caller`, who is plainly alive.
---@param keys table<string, string>
---@param caller? string
---@return string|false head
---@return number left_ms until the head is overdue, or -1
---@return boolean is_new_head
function fair_queue.head(keys, caller)
  local is_new_head = false
  while true do
    local head = redis.call("LINDEX", keys.queue, 0)
    local deadline_ms = head
      and head ~= caller
      and (
        is_ours(head) and (redis.call("ZSCORE", keys.heartbeats, head) or 0)
        or redis.call("ZSCORE", keys.deadlines, head)
      )
    if not deadline_ms or deadline_ms - clock.now_ms() > 0 then
      return head, deadline_ms and deadline_ms - clock.now_ms() or -1, is_new_head
    end
    redis.call("ZREM", keys.deadlines, head)
    redis.call("ZREM", keys.heartbeats, head)
    redis.call("LPOP", keys.queue)
    is_new_head = true
  end
end

---@param keys table<string, string>
---@param owner? string whose own channel to use, in place of the shared one
function fair_queue.wake(keys, owner)
  wake(
    "redisson_lock__channel:" .. holders.tagged(keys.lock) .. (owner and ":" .. owner or ""),
    "0"
  )
end

---Our own dead make the queue longer than the heartbeats too, but leave no later deadline.
local function may_have_java_waiters(keys)
  waiters.drop_dead(keys.heartbeats)
  return redis.call("LLEN", keys.queue) ~= redis.call("ZCARD", keys.heartbeats)
    and (waiters.left_ms(keys.deadlines) or 0) > (waiters.left_ms(keys.heartbeats) or 0)
end

---What the Java waiters ahead of each of ours will subtract from its deadline as they leave.
---Without that margin Java would evict ours every time, just before their turn.
local function find_margins(keys)
  local margins, margin_ms = {}, 0
  if may_have_java_waiters(keys) then
    for _, owner in ipairs(redis.call("LRANGE", keys.queue, 0, -1)) do
      if not is_ours(owner) then
        local left_ms = (redis.call("ZSCORE", keys.deadlines, owner) or 0) - clock.now_ms()
        margin_ms = math.max(margin_ms + JAVA_ALLOWANCE_MS, left_ms)
      end
      margins[owner] = margin_ms
    end
  end
  return { of = margins, at_tail = margin_ms }
end

local margins_by_lock = {}

---Joins at the tail, or keeps the place that `owner` has.
---@param keys table<string, string>
---@param owner string
---@param timeout_ms string
function fair_queue.join(keys, owner, timeout_ms)
  local margins = margins_by_lock[keys.lock] or find_margins(keys)
  margins_by_lock[keys.lock] = margins
  local deadline_ms = clock.now_ms() + timeout_ms + (margins.of[owner] or margins.at_tail)
  waiters.enrol(keys.heartbeats, owner, timeout_ms)
  if redis.call("ZADD", keys.deadlines, deadline_ms, owner) == 1 then
    redis.call("RPUSH", keys.queue, owner)
  end
end

return fair_queue
