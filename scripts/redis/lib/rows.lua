-- Calls whose rows have several keys each. A key of the wrong type fails its own row and no other.
local batch = require("lib.batch")

local rows = {}

---@param row integer
---@param problem string|table
local function contain(row, problem)
  local message = type(problem) == "table" and problem.err or problem
  if not string.find(message, "WRONGTYPE", 1, true) then
    error({ err = message })
  end
  batch.answer(row, batch.CONFLICT, 0, 0, "a key that this kind of lock needs holds other data")
end

---@param key_names string[] what each key of a row is called
---@param argument_count integer
---@param handle fun(row: integer, keys: table<string, string>, ...: string)
---@return table reply
function rows.each(key_names, argument_count, handle)
  local keys, last_key = {}, 0
  return batch.each_run(argument_count, function(first_row, last_row, at)
    for row = first_row, last_row do
      for _, name in ipairs(key_names) do
        last_key = last_key + 1
        keys[name] = KEYS[last_key]
      end
      local ok, problem = pcall(handle, row, keys, unpack(ARGV, at, at + argument_count - 1))
      if not ok then
        contain(row, problem)
      end
    end
  end)
end

---@param row integer
---@param why string
function rows.refuse(row, why)
  batch.answer(row, batch.CONFLICT, 0, 0, why)
end

return rows
