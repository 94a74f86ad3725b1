-- make bench-tick: runs tests/programs/tick_bench.c against a private Redis.
local cleanup = require "support.cleanup"
local support = require "support"

cleanup.scoped(function()
  local env = { LEASEDOG_URL = support.start_redis().url }
  io.write(support.spawn({ support.paths.program "tick_bench" }, { env = env }):succeed(120000))
end)
