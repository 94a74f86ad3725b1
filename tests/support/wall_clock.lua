-- A wall clock that a test can step, for the processes that it gives it to.
local ffi = require "ffi"
local files = require "support.files"
local paths = require "support.paths"
local wait = require "support.wait"

local wall_clock = {}
local Clock = {}
Clock.__index = Clock

local function encode(shift_s)
  return ffi.string(ffi.new("int64_t[1]", shift_s), 8)
end

-- Pass its `env` to spawn, spawn_lua or start_redis.
function wall_clock.new()
  local path = files.temp_file("clock", encode(0))
  local env = { LD_PRELOAD = paths.program "shifted_clock.so", SHIFTED_CLOCK = path }
  return setmetatable({ env = env, shift_s = 0 }, Clock)
end

function Clock:step(seconds)
  self.shift_s = self.shift_s + seconds
  local file = assert(io.open(self.env.SHIFTED_CLOCK, "r+b"))
  assert(file:write(encode(self.shift_s)))
  assert(file:close())
  wait.sleep(2) -- Valkey extrapolates the wall clock, and reads it afresh only now and then.
end

return wall_clock
