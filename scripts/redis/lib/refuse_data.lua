-- Keeping away from a key that is somebody's data.
local batch = require("lib.batch")

---@param row integer
local function refuse_data(row)
  batch.answer(row, batch.CONFLICT, 0, 0, "the key never expires, so it is not this kind of lock")
end

return refuse_data
