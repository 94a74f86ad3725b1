-- The ratios that leasedog aims for, checked against the results of one comparison.
local figures = require "bench.figures"

local targets = {}

-- `against` is "peers" (the best of them), a contender's name, or nothing for a plain figure.
local TARGETS = {
  { "pipelined", "pairs/s from C", "loop", "ops_per_s", against = "peers", at_least = 3 },
  { "pipelined", "pairs/s from Lua", "lua", "ops_per_s", against = "peers", at_least = 2 },
  { "pipelined", "Redis CPU", "loop", "redis_cpu_us_per_op", against = "peers", at_most = 0.5 },
  { "sequential", "pairs/s on a loop", "loop", "ops_per_s", against = "Redisson", at_least = 2 },
  { "sequential", "pairs/s on a loop", "loop", "ops_per_s", against = "peers", at_least = 1 },
  { "sequential", "pairs/s blocking", "blocking", "ops_per_s", against = "loop", at_least = 0.8 },
  { "contended", "grants/s", "loop", "ops_per_s", against = "peers", at_least = 5 },
  { "processes", "grants/s", "loop", "ops_per_s", against = "peers", at_least = 3 },
  { "processes", "least share", "loop", "least_share", at_least = 0.5 },
  { "processes", "p99 wait", "loop", "p99_us", against = "peers", at_most = 0.5 },
  { "hold", "kept with none lost", "loop", "most_kept", at_least = 500000 },
  { "hold", "kept with none lost", "loop", "most_kept", against = "peers", at_least = 2 },
  { "hold", "client bytes a lock", "loop", "bytes_per_lock", at_most = 256 },
}

local function find_rival(target, all, results)
  local best
  for _, contender in ipairs(all) do
    local is_meant = target.against == "peers" and contender.is_peer
      or contender == all[target.against]
      or contender.label == target.against
    local value = is_meant and results[contender] and results[contender][target[4]]
    if value and (not best or (value > best.value) == (target.at_least ~= nil)) then
      best = { label = contender.label, value = value }
    end
  end
  return best
end

local function format_figure(value)
  return value >= 1000 and figures.count(value) or figures.number(value)
end

local function check(target, all, row)
  local value = row.results[all[target[3]]][target[4]]
  local rival = target.against and find_rival(target, all, row.results)
  if target.against and not rival then
    return nil
  end
  value = rival and value / rival.value or value
  local is_met = value >= (target.at_least or 0) and value <= (target.at_most or math.huge)
  local times = rival and " ×" or ""
  return {
    row.title .. ": " .. target[2],
    rival and rival.label or "",
    format_figure(value) .. times,
    (target.at_least and "≥ " or "≤ ") .. format_figure(target.at_least or target.at_most) .. times,
    is_met and "met" or "**missed**",
  }
end

-- `rows` maps a row's name to its title and its results by contender.
function targets.table(all, rows)
  local lines = { { "Figure", "Against", "Result", "Target", "" } }
  for _, target in ipairs(TARGETS) do
    lines[#lines + 1] = rows[target[1]] and check(target, all, rows[target[1]])
  end
  return lines
end

return targets
