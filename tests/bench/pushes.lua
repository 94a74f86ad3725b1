-- How soon a push reaches a large fleet, in which each engine has its own thread and connections.
local cjson = require "cjson"
local cleanup = require "support.cleanup"
local harness = require "bench.harness"
local support = require "support"

local DEFAULTS = { processes = 20, engines = 50, locks = 1, rounds = 7 }

local POLICY = [[return {
  lease = "%ds",
  max_hold = function(lock) return lock.wanted and "10m" or "1h" end,
}]]

local FOLLOWERS = [[
  local leasedog, kept = require "leasedog", {}
  for i = 1, tonumber(arg[2]) do
    local engine = assert(leasedog.connect { url = arg[1], policy = "fleet", log = false })
    for k = 1, tonumber(arg[3]) do
      table.insert(kept, assert(engine:acquire(("%s:%d:%d"):format(arg[4], i, k))))
    end
    table.insert(kept, engine)
  end
  print "ready"
  io.stdout:flush()
  io.read()
]]

local function start_fleet(redis, options)
  local processes = {}
  for index = 1, options.processes do
    local args = { redis.url, tostring(options.engines), tostring(options.locks), tostring(index) }
    processes[index] = support.spawn_lua(FOLLOWERS, { args = args, stdin = true })
  end
  for _, process in ipairs(processes) do
    process:expect("ready", nil, 60000)
  end
end

-- From the start of the command to its exit.
local function time_command(redis, ...)
  local start_ms = support.now_ms()
  local process = support.spawn { support.paths.leasedog, "--url", redis.url, "--json", ... }
  process:succeed()
  return support.now_ms() - start_ms, cjson.decode(process:stdout())
end

local function row(title, times_ms)
  table.sort(times_ms)
  local median_ms = times_ms[math.ceil(#times_ms / 2)]
  return { title, ("%.0f ms"):format(median_ms), ("%.0f ms"):format(times_ms[#times_ms]) }
end

local options = harness.read_options(DEFAULTS)
cleanup.scoped(function()
  local redis, count = support.start_redis(), options.processes * options.engines
  start_fleet(redis, options)
  local pushes_ms, listings_ms = {}, {}
  for round = 1, options.rounds do
    local file = support.write_file(support.temp_dir() .. "/policy.lua", POLICY:format(30 + round))
    local report
    pushes_ms[round], report = time_command(redis, "policy", "push", file)
    harness.progress("push %d took %.0f ms", round, pushes_ms[round])
    assert(#report.took == count, ("only %d engines took the push"):format(#report.took))
    listings_ms[round], report = time_command(redis, "fleet")
    assert(#report.engines == count, ("only %d engines were listed"):format(#report.engines))
  end
  print("Measured on " .. harness.describe_machine(redis) .. ".\n")
  local title = "%d engines in %d processes, each holding %d"
  print(harness.format_table(title:format(count, options.processes, options.locks), {
    { "Command", "Median", "Longest" },
    row("`policy push`", pushes_ms),
    row("`fleet`", listings_ms),
  }))
end)
