-- Shell lines, for specs that do what a user would type.
local process = require "support.process"

local BUILD_TIMEOUT_MS = 600000

-- Runs `script`, which must succeed, and returns its output. Options: those of spawn.
return function(script, options)
  local shell = process.spawn({ "bash", "-eo", "pipefail", "-c", script }, options)
  return shell:succeed(BUILD_TIMEOUT_MS)
end
