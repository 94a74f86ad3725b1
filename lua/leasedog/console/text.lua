-- Names, durations and columns, as people read them.
local host = require "leasedog.console.host"

local text = {}

---@param bytes string
---@return string quoted as words.lua and Lua both read it back
function text.quoted(bytes)
  return '"' .. host.printable((bytes:gsub('[\\"]', "\\%0"))) .. '"'
end

---@param name string
---@return string shown bare if it can be typed so
function text.name(name)
  local is_bare = not name:find("[%s\\\"'=]")
    and name:find("^[^-]")
    and host.printable(name) == name
  return is_bare and name or text.quoted(name)
end

---@param duration_ms? number
---@return string
function text.duration(duration_ms)
  if not duration_ms then
    return "-"
  end
  local seconds = duration_ms / 1000
  if seconds < 1 then
    return ("%dms"):format(duration_ms)
  elseif seconds < 60 then
    return ("%.1fs"):format(math.floor(seconds * 10) / 10)
  elseif seconds < 3600 then
    return ("%dm%02ds"):format(seconds / 60, seconds % 60)
  elseif seconds < 86400 then
    return ("%dh%02dm"):format(seconds / 3600, seconds % 3600 / 60)
  end
  return ("%dd%02dh"):format(seconds / 86400, seconds % 86400 / 3600)
end

---@param count integer
---@param one string
---@param many? string
---@return string
function text.count(count, one, many)
  return ("%d %s"):format(count, count == 1 and one or many or one .. "s")
end

---@param printable string
---@return integer columns
function text.width(printable)
  return (select(2, host.fit(printable, math.huge)))
end

---@param printable string
---@param columns integer
---@return string
function text.pad(printable, columns)
  return printable .. (" "):rep(columns - text.width(printable))
end

---@param printable string
---@param columns integer
---@return string
function text.clip(printable, columns)
  if text.width(printable) <= columns then
    return printable
  end
  return columns > 0 and host.fit(printable, columns - 1) .. "…" or ""
end

local MAX_ALIGNED_COLUMNS = 48

---@param rows string[][]
---@return integer[] widths of each column; one long cell does not widen the rest without bound
function text.column_widths(rows)
  local widths = {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] =
        math.min(MAX_ALIGNED_COLUMNS, math.max(widths[column] or 0, text.width(cell)))
    end
  end
  return widths
end

---@param cells string[]
---@param widths integer[]
---@return string
function text.row(cells, widths)
  local padded = {}
  for column, cell in ipairs(cells) do
    padded[column] = column < #cells and text.pad(cell, widths[column]) or cell
  end
  return (table.concat(padded, "  "):gsub(" +$", ""))
end

---@param sentence string
---@param columns integer
---@return string[] lines
function text.wrap(sentence, columns)
  local lines = {}
  for word in sentence:gmatch("%S+") do
    if lines[1] and #lines[#lines] + 1 + #word <= columns then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = word
    end
  end
  return lines
end

return text
