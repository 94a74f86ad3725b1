-- What a worker saw: one line for each stall, or change to a hold, written at once so that it
-- survives SIGKILL. A line is a number and the fields that change. Times are on the monotonic
-- clock, which all processes share.
local cjson = require "cjson"

local history = {}

-- Returns a function(number, fields).
function history.open(path)
  local file = assert(io.open(path, "w"))
  file:setvbuf "line"
  return function(number, fields)
    file:write(number, " ", cjson.encode(fields), "\n")
  end
end

-- Returns one table for each number, with the latest value of each field.
function history.read(path)
  local entries, by_number = {}, {}
  for line in io.lines(path) do
    local number, json = line:match "^(%d+) (.*})$"
    if number and not by_number[number] then
      by_number[number] = {}
      table.insert(entries, by_number[number])
    end
    for field, value in pairs(number and cjson.decode(json) or {}) do
      by_number[number][field] = value
    end
  end
  return entries
end

return history
