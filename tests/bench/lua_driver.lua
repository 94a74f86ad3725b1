-- The driver for leasedog's Lua module: a plain script for one lane, and tasks for more.
local leasedog = require "leasedog"
local lua_pairs = require "bench.lua_pairs"

local engine = assert(leasedog.connect("redis://127.0.0.1:" .. arg[1]))

local function run_all(lanes)
  if #lanes == 1 then
    return lanes[1]()
  end
  for _, lane in ipairs(lanes) do
    engine:spawn(lane)
  end
  engine:run()
end

for line in io.lines() do
  print(lua_pairs.obey(engine, line, run_all))
  io.stdout:flush()
end
engine:close()
