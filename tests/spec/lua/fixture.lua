-- What the Lua module's specs share.
local support = require "support"

local fixture = {}

-- The outcome of a call that must fail with nil, an outcome and a detail.
function fixture.outcome(value, outcome, detail)
  assert(value == nil, "the call succeeded")
  assert(type(detail) == "string" and detail ~= "", "there is no detail")
  return outcome
end

-- The message of a call that must raise.
function fixture.raised(body, ...)
  local succeeded, message = pcall(body, ...)
  assert(not succeeded, "the call did not raise")
  return message
end

fixture.INTERPRETERS = { "luajit", "lua5.4" }

-- Starts a script that has `leasedog`, and an `engine` on `server`.
function fixture.spawn_script(interpreter, server, source)
  local prelude = 'local leasedog = require "leasedog"; local engine = assert(leasedog.connect()); '
  local path = support.temp_file("script.lua", prelude .. source)
  local env = { LEASEDOG_URL = server.url }
  if interpreter == "luajit" then
    return support.spawn_lua_file(path, { env = env })
  end
  env.LUA_CPATH = support.paths.build .. "/lua5.4/?.so;;"
  env.LD_PRELOAD = os.getenv "TEST_PRELOAD"
  return support.spawn({ interpreter, "-e", "io.stdout:setvbuf 'line'", path }, { env = env })
end

return fixture
