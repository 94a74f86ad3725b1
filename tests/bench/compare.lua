-- make bench: the same work for leasedog and its peers, on one Redis.
local chart = require "bench.chart"
local contenders = require "bench.contenders"
local figures = require "bench.figures"
local harness = require "bench.harness"
local targets = require "bench.targets"
local works = require "bench.works"

local DEFAULTS = { rounds = 5, seconds = 2, warmup = 25, burst = 100000, hold = 7 }
local ROW_NAMES = { "pipelined", "sequential", "contended", "processes", "hold" }
local BURST_MULTIPLES = { 1, 2, 5, 10 }
local HOLD_LEASE_MS = 3000

local function select_from(list, is_wanted)
  local wanted = {}
  for _, item in ipairs(list) do
    wanted[#wanted + 1] = is_wanted(item) and item or nil
  end
  return wanted
end

local function pairs_table(work, entrants, results)
  local is_contended = work.workload == "contended"
  local noun, timed = is_contended and "Grants" or "Pairs", is_contended and " wait" or ""
  local lines = { { "", noun .. "/s", "p50" .. timed, "p99" .. timed, "Longest", "Client CPU" } }
  table.insert(lines[1], "Redis CPU")
  table.insert(lines[1], work.processes > 1 and "Least share" or nil)
  for _, entrant in ipairs(entrants) do
    local result = results[entrant]
    table.insert(lines, {
      entrant.label .. (result.variant and " (" .. result.variant .. ")" or ""),
      figures.with_spread(result, "ops_per_s", figures.count),
      figures.time(result.p50_us),
      figures.time(result.p99_us),
      figures.time(result.max_us),
      figures.time(result.client_cpu_us_per_op),
      figures.time(result.redis_cpu_us_per_op),
      result.least_share and figures.number(result.least_share),
    })
  end
  return lines
end

local function compare_pairs(work, all, options, report)
  local entrants = select_from(all, function(contender)
    return contender ~= all.blocking or work.lanes == 1
  end)
  for _, entrant in ipairs(entrants) do
    harness.progress("%s: warming up %s", work.name, entrant.label)
    entrant:prepare(work, options.warmup)
  end
  harness.progress("%s: %d rounds of %g s", work.name, options.rounds, options.seconds)
  local results = figures.interleave(entrants, options.rounds, function(entrant)
    return entrant:measure(work, options.seconds)
  end)
  report:add_table(work.title, pairs_table(work, entrants, results))
  for _, entrant in ipairs(entrants) do
    local share = results[entrant].jit_share or 0
    if share > 0 then
      report:add(("%s's JIT compiled for %.1f%% of that time."):format(entrant.label, share * 100))
    end
  end
  return { title = work.title, results = results }
end

-- Takes ever larger bursts, up to the first that loses a lock. A peer is credited with what it
-- keeps of that one too.
local function climb_bursts(entrant, options)
  local result = { most_kept = 0 }
  entrant:prepare(works.pipelined, options.warmup)
  for step, multiple in ipairs(BURST_MULTIPLES) do
    local count = options.burst * multiple
    harness.progress("hold: %s takes %d locks", entrant.label, count)
    entrant.redis:call "FLUSHALL"
    local held = entrant:hold(count, options.hold, HOLD_LEASE_MS)
    local is_whole = held.kept == count
    result[step] = is_whole and "all" or ("%d%%"):format(held.kept * 100 / count)
    result.bytes_per_lock = result.bytes_per_lock or held.bytes_per_lock
    result.most_kept = math.max(result.most_kept, (is_whole or entrant.is_peer) and held.kept or 0)
    if not is_whole then
      break
    end
  end
  entrant.redis:call "FLUSHALL"
  return result
end

local function compare_holding(all, options, report)
  local title, results, lines = "Locks taken in a burst and kept on a 3 s lease", {}, { { "" } }
  for _, multiple in ipairs(BURST_MULTIPLES) do
    table.insert(lines[1], "Of " .. figures.count(options.burst * multiple))
  end
  table.insert(lines[1], "Client heap a lock")
  for _, entrant in ipairs(all) do
    if entrant == all.loop or entrant.hold_variant then
      local result, line = climb_bursts(entrant, options), { entrant.label }
      for step in ipairs(BURST_MULTIPLES) do
        table.insert(line, result[step] or "")
      end
      table.insert(line, figures.bytes(result.bytes_per_lock))
      results[entrant], lines[#lines + 1] = result, line
    end
  end
  report:add_table(title, lines)
  return { title = title, results = results }
end

local PANELS = {
  { "pipelined", "ops_per_s", "pairs a second; more is better", figures.count },
  { "pipelined", "redis_cpu_us_per_op", "Redis CPU a pair; less is better", figures.time },
  { "sequential", "ops_per_s", "pairs a second; more is better", figures.count },
  { "contended", "ops_per_s", "grants a second; more is better", figures.count },
  { "processes", "ops_per_s", "grants a second; more is better", figures.count },
  { "processes", "p99_us", "p99 wait; less is better", figures.time },
  { "hold", "most_kept", "the most locks kept; more is better", figures.count },
  { "hold", "bytes_per_lock", "client heap a lock; less is better", figures.bytes },
}

local function make_panel(all, row, field, unit, format)
  local panel = { title = row.title, unit = unit }
  for _, contender in ipairs(all) do
    local result = row.results[contender]
    panel[#panel + 1] = result
      and {
        label = contender.label,
        is_peer = contender.is_peer,
        value = result[field],
        text = format(result[field]),
        least = result.least and result.least[field],
        most = result.most and result.most[field],
      }
  end
  return panel
end

harness.main("compare", DEFAULTS, ROW_NAMES, function(redis, options, report)
  local all, rows, panels = contenders.all(redis, os.getenv "PEERS" or ""), {}, {}
  for _, name in ipairs(options.rows) do
    rows[name] = works[name] and compare_pairs(works[name], all, options, report)
      or compare_holding(all, options, report)
  end
  report:add_table("Targets", targets.table(all, rows))
  for _, panel in ipairs(PANELS) do
    panels[#panels + 1] = rows[panel[1]] and make_panel(all, rows[panel[1]], unpack(panel, 2))
  end
  local caption = "%s. Bars are medians of %d rounds, and lines their range."
  caption = caption:format(harness.describe_machine(redis), options.rounds)
  harness.save("compare.svg", chart.draw(panels, caption))
end)
