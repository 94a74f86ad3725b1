-- Where the source and the build are. Every path is absolute.
local uv = require "luv"

local paths = {}

local here = debug.getinfo(1, "S").source:match "^@(.*)/[^/]*$"
paths.root = assert(uv.fs_realpath(here .. "/../.."))
paths.build = os.getenv "TEST_BUILD" or paths.root .. "/build"
paths.leasedog = paths.build .. "/leasedog"
paths.luajit = uv.exepath()

-- The program built from tests/programs/<name>.c.
function paths.program(name)
  return paths.build .. "/tests/" .. name
end

function paths.example(name)
  return paths.build .. "/examples/" .. name
end

return paths
