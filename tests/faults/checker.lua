-- Judges one round: { family, lease_ms, holds, stalls, totals, leftovers, windows }. A window is
-- the time of a lossy fault: { started_ms, reachable_ms, wipes }. `upsets` are those of all faults.
-- `hoarder_problem` is what the hoarder found wrong.
local checker = {}

-- What a busy machine may add, beyond the stalls that the worker itself noticed.
local ANNOUNCE_SLACK_MS, RENEWAL_SLACK_MS = 50, 250
-- A hand-over passes on a grant that Redis confirmed this recently, with time to spare.
local HAND_OVER_MS = 50
local RENEWALS_PER_LEASE = 3

local function describe(hold)
  local parts = { ("%s %s of %s by %s"):format(hold.kind, hold.token, hold.name, hold.worker) }
  for _, moment in ipairs { "asked", "granted", "seen", "deadline", "lost", "released" } do
    local at_ms = hold[moment .. "_ms"]
    parts[#parts + 1] = at_ms and ("%s %.1f"):format(moment, at_ms)
  end
  parts[#parts + 1] = hold.reason
  return "\n    " .. table.concat(parts, ", ")
end

local function violate(round, rule, ...)
  local text = rule
  for _, hold in ipairs { ... } do
    text = text .. describe(hold)
  end
  table.insert(round.violations, text)
end

local function count(round, what)
  round.counts[what] = (round.counts[what] or 0) + 1
end

local function running_ms(round, hold, from_ms, to_ms)
  local total_ms = to_ms - from_ms
  for _, stall in ipairs(round.stalls[hold.worker]) do
    local stalled_ms = math.min(to_ms, stall.resumed_ms) - math.max(from_ms, stall.stalled_ms)
    total_ms = total_ms - math.max(0, stalled_ms)
  end
  return total_ms
end

-- Up to this moment is_held() was true, or would have been if the worker had been running.
local function claimed_until_ms(hold)
  local never = math.huge
  return math.min(hold.deadline_ms or -never, hold.released_ms or never, hold.lost_ms or never)
end

-- The lossy faults that may have taken the hold's key.
local function windows_of(round, hold)
  local found = {}
  for _, window in ipairs(round.windows) do
    local may_predate = hold.asked_ms < window.reachable_ms + HAND_OVER_MS
      and hold.granted_ms < window.reachable_ms + round.lease_ms
    if may_predate and (hold.lost_ms or hold.released_ms or math.huge) > window.started_ms then
      table.insert(found, window)
    end
  end
  return found
end

local function check_told_in_time(round, hold, window)
  if hold.is_fixed or not hold.seen_ms then -- A fixed lease is not renewed, so nothing tells it.
    return
  end
  count(round, "holds taken by a lossy fault")
  local since_ms = math.max(window.reachable_ms, hold.granted_ms)
  local late_ms = running_ms(round, hold, since_ms, hold.lost_ms or hold.seen_ms)
  if late_ms > round.lease_ms / RENEWALS_PER_LEASE + RENEWAL_SLACK_MS then
    violate(round, "a vanished lock was not reported lost within one renewal period", hold)
  end
end

local function check_hold(round, hold)
  count(round, "grants")
  if hold.lost_ms then
    count(round, "losses")
  end
  if hold.lapsed_in_silence then
    violate(round, "a lock lapsed and its loss was never announced", hold)
  end
  if hold.refused_while then
    count(round, "stale accesses refused by the store")
  end
  if #hold.windows == 0 and hold.refused_while == "held" then
    violate(round, "the store refused the token of a lock that was still held", hold)
  elseif #hold.windows == 0 and (hold.reason == "deleted" or hold.reason == "taken") then
    violate(round, "a key went before its holder's deadline", hold)
  end
  for _, window in ipairs(hold.windows) do
    if window.wipes and hold.granted_ms < window.started_ms then
      return check_told_in_time(round, hold, window)
    end
  end
end

local function check_exclusion(round, holds)
  local active = {}
  for _, hold in ipairs(holds) do
    local claims, safe_claims = {}, {}
    table.insert(active, hold)
    for _, other in ipairs(active) do
      if claimed_until_ms(other) > hold.granted_ms then
        table.insert(claims, other)
        safe_claims[#safe_claims + 1] = #other.windows == 0 and other or nil
      end
    end
    active = claims
    if not round.family.allows(safe_claims) then
      violate(round, "holders overlapped", unpack(safe_claims))
    end
  end
end

local function check_announced_first(round, earlier, later)
  if #earlier.windows > 0 then
    if tonumber(later.token) > tonumber(earlier.token) then
      check_told_in_time(round, earlier, earlier.windows[#earlier.windows])
    end
  elseif earlier.lost_ms and #later.windows == 0 then
    count(round, "losses announced late to a stalled worker")
    local lapsed_ms = earlier.deadline_ms or earlier.granted_ms
    if running_ms(round, earlier, lapsed_ms, earlier.lost_ms) > ANNOUNCE_SLACK_MS then
      violate(round, "a loss was announced after the next grant", earlier, later)
    end
  end
end

-- Workers learn of grants late, so the order in which they saw them is not always Redis's.
local function certainly_precedes(earlier, later, conflicts)
  if #later.windows > 0 and earlier.granted_ms > later.windows[1].started_ms then
    return false
  end
  local are_safe = #earlier.windows + #later.windows == 0
  return (conflicts and are_safe and earlier.seen_ms and later.seen_ms)
    or earlier.granted_ms < later.asked_ms
end

local function check_order(round, holds)
  for i, earlier in ipairs(holds) do
    local unaware_until_ms = earlier.lost_ms or earlier.seen_ms or 0
    local token = tonumber(earlier.token)
    for j = i + 1, #holds do
      local later = holds[j]
      local conflicts = not round.family.allows { earlier, later }
      if certainly_precedes(earlier, later, conflicts) and tonumber(later.token) <= token then
        violate(round, "a token did not rise", earlier, later)
        break
      elseif conflicts and later.granted_ms < unaware_until_ms then
        check_announced_first(round, earlier, later)
        unaware_until_ms = 0
      end
    end
  end
end

local function is_calm(round, from_ms, to_ms)
  for _, upset in ipairs(round.upsets) do
    if upset.started_ms < to_ms and upset.reachable_ms > from_ms then
      return false
    end
  end
  return true
end

-- One worker's requests reach Redis in order, so it is served in that order. A fault may cost a
-- waiter its place, until an earlier grant has shown that the link is sound again.
local function check_first_come_first_served(round, holds)
  local latest, proof = {}, {}
  table.sort(holds, function(a, b)
    return tonumber(a.token) < tonumber(b.token)
  end)
  for _, hold in ipairs(holds) do
    local before, sound = latest[hold.worker], proof[hold.worker]
    if not (sound and is_calm(round, sound.asked_ms, hold.granted_ms)) then
      proof[hold.worker] = hold
    elseif sound.granted_ms < hold.asked_ms then
      count(round, "fair grants checked for order")
      if before.asked_ms > hold.asked_ms then
        violate(round, "a fair waiter was overtaken", hold, before)
      end
    end
    latest[hold.worker] = hold
  end
end

local function check_remains(round)
  for name, total in pairs(round.totals) do
    if total.value ~= total.writes then
      local text = "the store lost an update: %s is %d after %d increments"
      violate(round, text:format(name, total.value, total.writes))
    end
  end
  for _, leftover in ipairs(round.leftovers) do
    violate(round, "left behind: " .. leftover)
  end
  if round.hoarder_problem then
    violate(round, round.hoarder_problem)
  end
  if #round.holds == 0 then
    violate(round, "no lock was ever granted")
  end
end

-- Returns a description of each violation, and counts of what was checked.
function checker.check(round)
  round.violations, round.counts = {}, {}
  local by_name = {}
  table.sort(round.holds, function(a, b)
    return a.granted_ms < b.granted_ms
  end)
  for _, hold in ipairs(round.holds) do
    hold.windows = windows_of(round, hold)
    check_hold(round, hold)
    by_name[hold.name] = by_name[hold.name] or {}
    table.insert(by_name[hold.name], hold)
  end
  for _, holds in pairs(by_name) do
    check_exclusion(round, holds)
    check_order(round, holds)
    if round.family.is_fair then
      check_first_come_first_served(round, holds)
    end
  end
  check_remains(round)
  return round.violations, round.counts
end

return checker
