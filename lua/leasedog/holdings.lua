-- What one script or task holds, by name: to refuse a wait for itself, and to clean up after it.

---A name usually has one lock, which is stored bare. Several are a set with a count.
---@alias leasedog.Holdings table<string, any>

local holdings = {}

---@param held leasedog.Holdings
---@param name string
---@param lock leasedog.Lock
local function add(held, name, lock)
  local entry = held[name]
  if not entry then
    held[name] = lock
  elseif getmetatable(entry) then
    held[name] = { count = 2, locks = { [entry] = true, [lock] = true } }
  elseif not entry.locks[lock] then
    entry.count, entry.locks[lock] = entry.count + 1, true
  end
end

---@param held leasedog.Holdings
---@param name string
---@param lock leasedog.Lock
local function remove(held, name, lock)
  local entry = held[name]
  if entry == lock then
    held[name] = nil
  elseif entry and not getmetatable(entry) and entry.locks[lock] then
    entry.count, entry.locks[lock] = entry.count - 1, nil
    if not next(entry.locks) then
      held[name] = nil
    end
  end
end

---@param action function
---@return fun(held: leasedog.Holdings, lock: leasedog.Lock)
local function for_each_name(action)
  return function(held, lock)
    local names = lock._name
    if type(names) == "string" then
      return action(held, names, lock)
    end
    for _, name in ipairs(names) do
      action(held, name, lock)
    end
  end
end

holdings.add = for_each_name(add)
holdings.remove = for_each_name(remove)

---@param entry leasedog.Lock|table
---@return table<leasedog.Lock, true>
local function locks_of(entry)
  return getmetatable(entry) and { [entry] = true } or entry.locks
end

---@param entry leasedog.Lock|table
---@param wanted leasedog.AcquireOptions
---@param wait_ms number
---@return boolean
local function stands_in_the_way(entry, wanted, wait_ms)
  local permits_held = 0
  for lock in pairs(locks_of(entry)) do
    if lock:is_held() then
      local terms = lock._terms
      -- Two owners are two parties, and one may try its luck against the other for a while.
      local is_owners_affair = terms.owner
        and (terms.owner == wanted.owner or wanted.owner and wait_ms < math.huge)
      if is_owners_affair or (terms.kind == "read" and wanted.kind == "read") then
        return false
      elseif terms.kind ~= "permit" or wanted.kind ~= "permit" then
        return true
      end
      permits_held = permits_held + 1
      local total = wanted.permits or terms.permits or math.huge
      if permits_held >= total or (entry.count or 1) < total then
        return permits_held >= total
      end
    end
  end
  return false
end

---@param held leasedog.Holdings
---@param names string|string[]
---@param wanted leasedog.AcquireOptions
---@param wait_ms number
---@return string? problem why waiting for `names` could never end
function holdings.deadlock(held, names, wanted, wait_ms)
  if type(names) == "table" then
    for _, name in ipairs(names) do
      local problem = holdings.deadlock(held, name, wanted, wait_ms)
      if problem then
        return problem
      end
    end
  elseif held[names] and stands_in_the_way(held[names], wanted, wait_ms) then
    local problem = 'the caller already holds "%s" and would wait for itself; '
      .. "release it first, or give both requests the same owner to re-enter"
    return problem:format((names:gsub("%c", "?")))
  end
end

---@param held leasedog.Holdings
---@param names string|string[]
---@return string? owner of a read lock that the caller holds on one of `names`
function holdings.reader(held, names)
  for _, name in ipairs(type(names) == "table" and names or { names }) do
    for lock in pairs(held[name] and locks_of(held[name]) or {}) do
      local terms = lock._terms --[[@as leasedog.ReadOptions]]
      if terms.kind == "read" and lock:is_held() then
        return terms.owner or terms.private_owner
      end
    end
  end
end

---@param held leasedog.Holdings
function holdings.release_all(held)
  for _, entry in pairs(held) do
    for lock in pairs(locks_of(entry)) do
      lock:release()
    end
  end
end

return holdings
