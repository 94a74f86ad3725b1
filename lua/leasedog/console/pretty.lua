-- Lua values, as the console prints them.
local core = require "leasedog.core"
local host = require "leasedog.console.host"
local text = require "leasedog.console.text"

local MAX_DEPTH, MAX_ENTRIES, LINE_COLUMNS = 6, 200, 78
local KEY_RANKS = { number = 1, string = 2 }

---@param a any
---@param b any
---@return boolean
local function is_before(a, b)
  local rank_a, rank_b = KEY_RANKS[type(a)] or 3, KEY_RANKS[type(b)] or 3
  if rank_a ~= rank_b then
    return rank_a < rank_b
  end
  return rank_a < 3 and a < b
end

local show

---@param value table
---@param path table<table, boolean> the tables that it is inside
---@param depth integer
---@return string[]
local function entries_of(value, path, depth)
  local keys, entries = {}, {}
  for key in core.entries(value) do
    keys[#keys + 1] = key
  end
  table.sort(keys, is_before)
  for index = 1, math.min(#keys, MAX_ENTRIES) do
    local key = keys[index]
    local label = key == index and ""
      or type(key) == "string" and key:find("^[%a_][%w_]*$") and key .. " = "
      or "[" .. show(key, path, depth + 1) .. "] = "
    entries[index] = label .. show(value[key], path, depth + 1)
    if host.is_interrupted() then
      error("interrupted", 0)
    end
  end
  entries[#entries + 1] = #keys > MAX_ENTRIES and ("... %d more"):format(#keys - MAX_ENTRIES) or nil
  return entries
end

---@param value any
---@param path table<table, boolean>
---@param depth integer
---@return string
function show(value, path, depth)
  local meta = getmetatable(value)
  if type(value) == "string" then
    return text.quoted(value)
  elseif type(value) == "number" and value % 1 == 0 and math.abs(value) <= 2 ^ 53 then
    return ("%.0f"):format(value) -- a token has more than LuaJIT's 14 digits
  elseif type(value) ~= "table" or type(meta) == "table" and meta.__tostring then
    return host.printable(tostring(value))
  elseif core.is_empty(value) then
    return "{}"
  elseif path[value] or depth >= MAX_DEPTH then
    return path[value] and "<cycle>" or "{...}"
  end
  path[value] = true
  local entries, indent = entries_of(value, path, depth), ("  "):rep(depth)
  path[value] = nil
  local line = "{ " .. table.concat(entries, ", ") .. " }"
  if #indent + #line <= LINE_COLUMNS and not line:find("\n") then
    return line
  end
  return ("{\n%s  %s,\n%s}"):format(indent, table.concat(entries, ",\n  " .. indent), indent)
end

---@param value any
---@return string
return function(value)
  -- Text such as the metrics is better read as lines than as one quoted string.
  if type(value) == "string" and value:find("\n.*\n$") then
    return (value:sub(1, -2):gsub("[^\n]+", host.printable))
  end
  return show(value, {}, 0)
end
