-- Runs the scenarios at full size, under the default policy. Usage: main.lua [SCENARIO...]
local cleanup = require "support.cleanup"
local scenarios = require "failovers.scenarios"

local SETTINGS =
  { lock_count = 10000, settle_ms = 30000, detect_ms = 5000, moved_slot_count = 2000 }
local ALL = {
  "sentinel_failover", "cluster_failover", "resharding", "sentinel_partition", "cluster_partition",
}

io.stdout:setvbuf "line"
local has_failed = false
for _, name in ipairs(#arg > 0 and arg or ALL) do
  local has_passed, line = pcall(cleanup.scoped, function()
    return assert(scenarios[name], "expected one of: " .. table.concat(ALL, ", "))(SETTINGS)
  end)
  print(("%s %s: %s"):format(has_passed and "ok" or "FAILED", name, line))
  has_failed = has_failed or not has_passed
end
os.exit(has_failed and 1 or 0)
