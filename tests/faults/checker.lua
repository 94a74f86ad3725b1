-- Judges one round: { family, lease_ms, kept_lease_ms, holds, stalls, totals, leftovers, windows }.
-- A window is the time of a lossy fault: { started_ms, reachable_ms, wipes, is_guarded }.
-- `upsets` are the times of all faults, and `kills_ms` those at which a worker was killed.
-- `forgettings` come from forgettings.lua. They excuse nothing, but for what is_intruder and
-- is_recounted describe. `hoarder_problem` is what the hoarder found wrong.
-- `harmless` is { started_ms, ended_ms, load }: a time in which only a minority of a quorum failed,
-- and the stalls that load_probe.lua met in it.
local checker = {}

-- What a busy machine may add, beyond the stalls that the worker itself noticed.
local ANNOUNCE_SLACK_MS, RENEWAL_SLACK_MS = 50, 250
-- A hand-over passes on a grant that Redis confirmed this recently, with time to spare.
local HAND_OVER_MS = 50
local RENEWALS_PER_LEASE = 3
-- The time that a holder needs to redial, learn of a forgetting, restore and renew.
local RESTORE_MS = 700
-- The time between an engine's checks of an open gate, and by when a shut one is open again.
local CHECK_MS, RECOVERY_MS = 1000, 2500
local LONGEST_PAUSE_MS = 100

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

local function unstalled_ms(stalls, from_ms, to_ms)
  local total_ms = to_ms - from_ms
  for _, stall in ipairs(stalls) do
    local stalled_ms = math.min(to_ms, stall.resumed_ms) - math.max(from_ms, stall.stalled_ms)
    total_ms = total_ms - math.max(0, stalled_ms)
  end
  return total_ms
end

local function running_ms(round, hold, from_ms, to_ms)
  return unstalled_ms(round.stalls[hold.worker], from_ms, to_ms)
end

-- Up to this moment is_held() was true, or would have been if the worker had been running.
local function claimed_until_ms(hold)
  local never = math.huge
  return math.min(hold.deadline_ms or -never, hold.released_ms or never, hold.lost_ms or never)
end

local function lease_of(round, hold)
  local is_kept = not hold.is_fixed and hold.name:find(":kept:", 1, true)
  return is_kept and round.kept_lease_ms or round.lease_ms
end

-- The last request that Redis confirmed was sent no sooner than this.
local function renewed_ms(round, hold)
  return (hold.deadline_ms or 0) - lease_of(round, hold)
end

local function may_span(round, hold, window)
  return hold.asked_ms < window.reachable_ms + HAND_OVER_MS
    and hold.first_deadline_ms < window.reachable_ms + lease_of(round, hold)
    and (hold.lost_ms or hold.released_ms or math.huge) > window.started_ms
end

-- A cluster may grant a name after a flush, until the asking engine's next check.
local function is_intruder(round, hold, flush)
  return hold.granted_ms > flush.started_ms
    and running_ms(round, hold, flush.reachable_ms, hold.granted_ms) < CHECK_MS + RENEWAL_SLACK_MS
end

local function intrudes_on(round, rival, hold, flush)
  return rival ~= hold
    and rival.granted_ms < (hold.lost_ms or hold.released_ms or math.huge)
    and is_intruder(round, rival, flush)
end

-- An intruder may overlap with a hold from before the flush, outdate its token, or cost it its key.
local function excuse_intrusions(round, holds, flush)
  for _, hold in ipairs(holds) do
    if may_span(round, hold, flush) then
      -- An intruder that was cancelled is in no history.
      local has_met_one = hold.reason == "taken"
      for _, rival in ipairs(holds) do
        if intrudes_on(round, rival, hold, flush) then
          has_met_one, hold.is_outdated = true, true
          if rival.windows[#rival.windows] ~= flush then
            count(round, "grants excused by a flush that a cluster's engines had yet to notice")
            table.insert(rival.windows, flush)
          end
        end
      end
      hold.losses[#hold.losses + 1] = has_met_one and hold.lost_ms and flush or nil
    end
  end
end

-- Gives each hold of one name `losses`, the faults that may have cost it its key, and `windows`,
-- those that excuse it from exclusion and from the order of tokens.
local function find_excuses(round, holds)
  for _, hold in ipairs(holds) do
    hold.losses, hold.windows = {}, {}
    for _, window in ipairs(round.windows) do
      local is_wiped = window.wipes and hold.granted_ms < window.started_ms
      local has_survived = not is_wiped and renewed_ms(round, hold) > window.reachable_ms
      if may_span(round, hold, window) and not has_survived then
        table.insert(hold.losses, window)
        hold.windows[#hold.windows + 1] = not window.is_guarded and window or nil
      end
    end
  end
  for _, forgetting in ipairs(round.forgettings) do
    if forgetting.may_go_unnoticed then
      excuse_intrusions(round, holds, forgetting)
    end
  end
end

-- Whether Redis forgot a counter of the kind that starts again, between these times.
local function is_recounted(round, from_ms, to_ms)
  for _, forgetting in ipairs(round.family.recounts and round.forgettings or {}) do
    if forgetting.started_ms < to_ms and forgetting.reachable_ms + HAND_OVER_MS > from_ms then
      return true
    end
  end
  return false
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

-- A holder that has had time to reach Redis must have renewed its lock there, and still hold it.
local function check_kept(round, hold, forgetting)
  local scene = forgetting.scene
  local from_ms = hold.worker == scene.hindered and scene.relented_ms or forgetting.reachable_ms
  local until_ms = math.min(hold.seen_ms, forgetting.calm_until_ms)
  if running_ms(round, hold, from_ms, until_ms) < RESTORE_MS then
    return
  end
  count(round, "locks that had to outlast a forgetting")
  local is_lost = (hold.lost_ms or math.huge) < forgetting.calm_until_ms
  if is_lost or renewed_ms(round, hold) < forgetting.started_ms then
    violate(round, "a holder that could reach Redis did not keep its lock", hold)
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
  local is_fenced = #hold.windows == 0
    and not (hold.is_outdated or is_recounted(round, 0, hold.granted_ms))
  if is_fenced and hold.refused_while == "held" then
    violate(round, "the store refused the token of a lock that was still held", hold)
  elseif #hold.losses == 0 and (hold.reason == "deleted" or hold.reason == "taken") then
    violate(round, "a key went before its holder's deadline", hold)
  end
  local is_renewed = hold.seen_ms and not hold.is_fixed and #hold.losses == 0
  for _, forgetting in ipairs(is_renewed and round.forgettings or {}) do
    if hold.granted_ms < forgetting.started_ms then
      check_kept(round, hold, forgetting)
    end
  end
  for _, window in ipairs(hold.losses) do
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
    local window = earlier.windows[#earlier.windows]
    if tonumber(later.token) > tonumber(earlier.token) and not window.may_go_unnoticed then
      check_told_in_time(round, earlier, window)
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
local function certainly_precedes(round, earlier, later, conflicts)
  -- A lock that was put back has brought its token with it.
  local known_ms = math.max(earlier.asked_ms, renewed_ms(round, earlier))
  if is_recounted(round, known_ms, later.granted_ms) then
    return false
  elseif #later.windows > 0 and earlier.granted_ms > later.windows[1].started_ms then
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
      local has_risen = tonumber(later.token) > token
      if not has_risen and certainly_precedes(round, earlier, later, conflicts) then
        violate(round, "a token did not rise", earlier, later)
        break
      elseif conflicts and later.granted_ms < unaware_until_ms then
        check_announced_first(round, earlier, later)
        unaware_until_ms = 0
      end
    end
  end
end

local function has_forgotten(round, from_ms, to_ms)
  for _, forgetting in ipairs(round.forgettings) do
    if forgetting.started_ms < to_ms and forgetting.reachable_ms > from_ms then
      return true
    end
  end
  return false
end

-- Redis may bring back a reservation that it has forgotten the end of.
local function check_adoptions(round, holds)
  local latest = {} -- by ticket: the hold that issued it, and then the one that used it
  for index, hold in ipairs(holds) do
    local before = hold.ticket and latest[hold.ticket]
    if before and not has_forgotten(round, before.granted_ms, hold.granted_ms) then
      count(round, "adoptions")
      if before.ticket == hold.ticket then
        violate(round, "a ticket was used twice", before, hold)
      elseif holds[index - 1] ~= before and holds[index - 1].seen_ms then
        violate(round, "a name was free between its detach and its adoption", before, hold)
      end
    end
    latest[hold.ticket or false], latest[hold.issued_ticket or false] = hold, hold
  end
end

-- An asker may have stopped waiting, so any successor is right. Exclusion and order judge them all.
local function count_yields(round, holds)
  for index = 2, #holds do
    if holds[index - 1].has_yielded and holds[index].is_asker then
      count(round, "yields to an asker")
    end
  end
end

local function check_guarded_writes(round, holds)
  local stale_tokens = {}
  for _, hold in ipairs(holds) do
    stale_tokens[hold.stale_token or false] = true
  end
  for _, hold in ipairs(holds) do
    if hold.has_written then
      count(round, "holds with guarded writes")
    end
    if stale_tokens[hold.token] and #hold.windows == 0 and not hold.is_outdated then
      violate(round, "a guarded write came after a successor's", hold)
    end
  end
end

local function is_calm(round, from_ms, to_ms)
  for _, upset in ipairs(round.upsets) do
    if upset.started_ms < to_ms and (upset.settled_ms or upset.reachable_ms) > from_ms then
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

local function longest_stall_ms(stalls, from_ms, to_ms)
  local longest_ms = 0
  for _, stall in ipairs(stalls) do
    local stalled_ms = math.min(to_ms, stall.resumed_ms) - math.max(from_ms, stall.stalled_ms)
    longest_ms = math.max(longest_ms, stalled_ms)
  end
  return longest_ms
end

-- Only one stall of a whole period of renewal explains a loss. On a busy machine, short ones add up
-- to that all the time.
local function check_none_lost(round, holds)
  local harmless = round.harmless
  for _, hold in ipairs(holds) do
    local lost_ms = not hold.is_fixed and hold.lost_ms or 0
    if lost_ms > harmless.started_ms and lost_ms < harmless.ended_ms then
      local stalled_ms = longest_stall_ms(harmless.load, lost_ms - round.lease_ms, lost_ms)
      if stalled_ms < round.lease_ms / RENEWALS_PER_LEASE then
        violate(round, "a lock was lost, though only a minority had failed", hold)
      else
        count(round, "losses that the machine's load explains")
      end
    end
  end
end

local function check_pause(round, from_ms, to_ms, ...)
  local harmless = round.harmless
  from_ms, to_ms = math.max(from_ms, harmless.started_ms), math.min(to_ms, harmless.ended_ms)
  if to_ms <= from_ms then
    return
  end
  count(round, "gaps between grants checked while a minority failed")
  local own_ms = unstalled_ms(harmless.load, from_ms, to_ms)
  round.longest_gap_ms = math.max(round.longest_gap_ms or 0, to_ms - from_ms)
  round.longest_pause_ms = math.max(round.longest_pause_ms or 0, own_ms)
  if own_ms > LONGEST_PAUSE_MS then
    local text = "grants paused for %.0f ms from %.1f, of which the machine's load explains %.0f"
    violate(round, text:format(to_ms - from_ms, from_ms, to_ms - from_ms - own_ms), ...)
  elseif to_ms - from_ms > LONGEST_PAUSE_MS then
    count(round, "pauses that the machine's load explains")
  end
end

local function check_no_pause(round, holds)
  local free_ms = holds[1].asked_ms
  for _, hold in ipairs(holds) do
    check_pause(round, free_ms, hold.granted_ms, hold)
    free_ms = math.max(free_ms, hold.released_ms or hold.granted_ms)
  end
  check_pause(round, free_ms, math.huge, holds[#holds])
end

-- A gate may wait for a hindered worker until it is back, and a whole lease for a killed one.
local function check_recovery(round, forgetting)
  local due_ms = math.max(forgetting.reachable_ms, forgetting.scene.relented_ms or 0) + RECOVERY_MS
  for _, killed_ms in ipairs(round.kills_ms) do
    local age_ms = forgetting.scene.started_ms - killed_ms
    if age_ms > 0 and age_ms < 2 * round.kept_lease_ms then
      due_ms = due_ms + round.kept_lease_ms
    end
  end
  if forgetting.opened_ms > due_ms then
    local text = "a gate stayed shut until %.1f, though every holder was back"
    violate(round, text:format(forgetting.opened_ms))
  end
end

local function check_remains(round)
  for _, forgetting in ipairs(round.forgettings) do
    if forgetting.opened_ms then -- Otherwise another forgetting cut its recovery short.
      check_recovery(round, forgetting)
    end
  end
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
  elseif round.harmless and not round.longest_pause_ms then
    violate(round, "no paced lock was granted")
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
    by_name[hold.name] = by_name[hold.name] or {}
    table.insert(by_name[hold.name], hold)
  end
  for name, holds in pairs(by_name) do
    find_excuses(round, holds)
    for _, hold in ipairs(holds) do
      check_hold(round, hold)
    end
    check_exclusion(round, holds)
    check_order(round, holds)
    check_adoptions(round, holds)
    count_yields(round, holds)
    check_guarded_writes(round, holds)
    if round.harmless then
      check_none_lost(round, holds)
    end
    if round.harmless and name:find(":paced:", 1, true) then
      check_no_pause(round, holds)
    end
    if round.family.is_fair then
      check_first_come_first_served(round, holds)
    end
  end
  check_remains(round)
  return round.violations, round.counts
end

return checker
