-- Runs rounds of real workers under faults until the time is up, or a round breaks a guarantee.
-- A round injects every fault once. Its seed fixes the faults, their order and their lengths.
-- Usage: main.lua SECONDS SEED [FAMILY [TOPOLOGY]]
local uv = require "luv"
local support = require "support"
local cleanup = require "support.cleanup"
local World = require "faults.world"
local checker = require "faults.checker"
local random = require "faults.random"

local LEASE_MS = 900
local PROBLEMS_SHOWN = 10

local is_interrupted = false

local function refuse(problem)
  io.stderr:write("make faults: ", problem, "\n")
  os.exit(2)
end

local function whole_number(text, what)
  return tonumber(text:match "^%d+$") or refuse(("%s is %q, not a whole number"):format(what, text))
end

local function chosen(entries, name, what)
  local names = {}
  for i, entry in ipairs(entries) do
    if entry.name == name then
      return { entry }
    end
    names[i] = entry.name
  end
  local problem = ("%s is %q, not one of: %s"):format(what, name, table.concat(names, ", "))
  return name == "" and entries or refuse(problem)
end

-- Steps of one or two faults. A lossy fault runs alone, so that it is clear when Redis is back.
local function plan(world, topology)
  local steps, on_redis = {}, {}
  for _, faults in ipairs { require "faults.faults", topology.faults } do
    for _, fault in ipairs(faults) do
      local applies = (world.workers[1].proxy or not fault.needs_proxy)
        and not (fault.is_lossy and world.family.keeps_data)
        and not (topology.skips and topology.skips(fault))
      steps[#steps + 1] = applies and { fault } or nil
      on_redis[#on_redis + 1] = applies and fault.is_on_redis and fault or nil
    end
  end
  for _, step in ipairs(steps) do
    if not (step[1].is_on_redis or step[1].is_lossy) and random.chance(0.3) then
      step[2] = random.pick(on_redis)
    end
  end
  return random.shuffled(steps)
end

local function inject(world, step, log)
  local longest_ms = step[1].is_lossy and 200 or random.pick { LEASE_MS / 2, LEASE_MS * 1.5 }
  local lasts_ms, endings = random.between(longest_ms / 4, longest_ms), {}
  local window = { started_ms = support.now_ms(), wipes = step[1].wipes }
  window.wipes = window.wipes and step[1].name ~= world.family.outlasts
  for _, fault in ipairs(step) do
    table.insert(log, ("  %.1f: %s, for %d ms"):format(support.now_ms(), fault.name, lasts_ms))
    endings[#endings + 1] = fault.start(world, lasts_ms)
  end
  support.sleep(lasts_ms)
  for _, ending in ipairs(endings) do
    ending()
  end
  window.reachable_ms = support.now_ms()
  table.insert(world.upsets, window)
  support.sleep(step[1].is_lossy and LEASE_MS or random.between(100, 300))
  return step[1].is_lossy and window or nil
end

local function play_round(topology, family, log)
  local world = World.start(topology, family, LEASE_MS)
  local round = { family = family, lease_ms = LEASE_MS, windows = {}, upsets = world.upsets }
  support.sleep(LEASE_MS / 2)
  for _, step in ipairs(plan(world, topology)) do
    round.windows[#round.windows + 1] = inject(world, step, log)
    world:assert_workers_live()
    assert(not is_interrupted, "interrupted")
  end
  round.leftovers = world:wind_down()
  round.holds, round.stalls, round.totals = world:collect()
  return round
end

local function fail(seed, topology, family, log, problems)
  print("Faults, by time in ms:\n" .. table.concat(log, "\n"))
  for i = 1, math.min(#problems, PROBLEMS_SHOWN) do
    print((problems.are_errors and "ERROR: " or "VIOLATION: ") .. problems[i])
  end
  local again = "%d in all. Again: make faults FAULT_SECONDS=1 SEED=%d FAMILY=%s TOPOLOGY=%s"
  print(again:format(#problems, seed, family.name, topology.name))
  os.exit(1)
end

local function run_round(seed, topology, family, totals)
  local log = {}
  random.seed(seed)
  local has_ended, round = pcall(cleanup.scoped, function()
    return play_round(topology, family, log)
  end)
  if is_interrupted then
    refuse "interrupted"
  elseif not has_ended then
    fail(seed, topology, family, log, { "the round did not finish: " .. round, are_errors = true })
  end
  local violations, counts = checker.check(round)
  if #violations > 0 then
    fail(seed, topology, family, log, violations)
  end
  counts.faults, counts.rounds = #log, 1
  for what, count in pairs(counts) do
    totals[what] = (totals[what] or 0) + count
  end
  local line = "seed %d: %s on %s, %d faults, %d grants"
  print(line:format(seed, family.name, topology.name, #log, counts.grants))
end

local function print_totals(totals, elapsed_ms)
  local names = {}
  for what in pairs(totals) do
    table.insert(names, what)
  end
  table.sort(names)
  for _, what in ipairs(names) do
    print(("%9d %s"):format(totals[what], what))
  end
  print(("No violation in %.0f s."):format(elapsed_ms / 1000))
end

local seconds = whole_number(arg[1], "FAULT_SECONDS")
local first_seed = arg[2] == "" and os.time() or whole_number(arg[2], "SEED")
local families = chosen(require "faults.families", arg[3] or "", "FAMILY")
local topologies = chosen(require "faults.topologies", arg[4] or "", "TOPOLOGY")

io.stdout:setvbuf "line"
for _, name in ipairs { "sigint", "sigterm", "sighup" } do
  uv.new_signal():start(name, function()
    is_interrupted = true
  end)
end

local started_ms, totals, index = support.now_ms(), {}, 0
repeat
  local topology = topologies[math.floor(index / #families) % #topologies + 1]
  run_round(first_seed + index, topology, families[index % #families + 1], totals)
  index = index + 1
until support.now_ms() - started_ms >= seconds * 1000
print_totals(totals, support.now_ms() - started_ms)
