-- What is remembered of the jobs of `leasedog run`.
--
-- Arguments: the action, the job's name, its period or 0, and a time. With the key of one job's
-- period, "check" answers with when its last successful run started, or 0, and the time now; "mark"
-- takes such a start. With the hash of all jobs, "note" takes the duration of a run that has just
-- succeeded, "expect" tells of one that starts, "retire" answers with the time of the job's entry,
-- or 0, and "list" with each name, time, period and duration.
-- Commands: GET HDEL HGETALL HLEN HMGET HRANDFIELD HSET PEXPIRE SET
local batch = require("lib.batch")
local clock = require("lib.clock")
local counted = require("lib.counted")
local rows = require("lib.rows")

local MOST_JOBS, SAMPLE_SIZE, KEPT_MS = 1000, 32, "7776000000"
-- A job without a success has no duration, and its time is that of its first start. A retired one
-- has no period either.
local ENTRY = "^(%d+):(%d+):(%d*)$"

local actions = {}

local function last_start_ms(key)
  return tonumber(redis.call("GET", key) or 0) or 0
end

function actions.check(row, key)
  batch.answer(row, batch.OK, last_start_ms(key), clock.now_ms())
end

function actions.mark(_, key, _, period_ms, started_ms)
  if tonumber(started_ms) > last_start_ms(key) then
    -- The margin is for the servers of a quorum, whose clocks differ.
    redis.call("SET", key, started_ms, "PX", string.format("%.0f", period_ms + 60000))
  end
end

-- A job with a period outranks any without, since an alert may be watching it.
local function drop_one(key, kept_name)
  local sample = redis.call("HRANDFIELD", key, SAMPLE_SIZE, "WITHVALUES")
  local lowest, lowest_rank = nil, math.huge
  for at = 1, #sample, 2 do
    local time_ms, period_ms = string.match(sample[at + 1], ENTRY)
    local rank = time_ms and time_ms * (period_ms == "0" and 1 or 2) or 0
    if rank < lowest_rank and sample[at] ~= kept_name then
      lowest, lowest_rank = sample[at], rank
    end
  end
  redis.call("HDEL", key, lowest)
end

local function read_entry(key, name)
  return string.match(redis.call("HMGET", key, name)[1] or "", ENTRY)
end

local function is_retired(period_ms, duration_ms)
  return period_ms == "0" and duration_ms == ""
end

local function write_entry(key, name, period_ms, duration_ms, time_ms)
  local is_full = redis.call("HLEN", key) >= MOST_JOBS
  local entry = string.format("%.0f:%s:%s", time_ms or clock.now_ms(), period_ms, duration_ms)
  if redis.call("HSET", key, name, entry) == 1 and is_full then
    drop_one(key, name)
  end
  redis.call("PEXPIRE", key, KEPT_MS)
end

-- A run by hand must not silence the alert on a job whose schedule is broken.
function actions.note(_, key, name, period_ms, duration_ms)
  local _, known_period_ms = read_entry(key, name)
  write_entry(key, name, period_ms == "0" and known_period_ms or period_ms, duration_ms)
end

-- An alert needs the period even if no run with it ever succeeds.
function actions.expect(_, key, name, period_ms)
  local time_ms, known_period_ms, duration_ms = read_entry(key, name)
  if is_retired(known_period_ms, duration_ms) then
    time_ms = nil
  end
  write_entry(key, name, period_ms, duration_ms or "", time_ms and tonumber(time_ms))
end

-- It leaves an entry, which outranks the success on a quorum's server that misses this.
function actions.retire(row, key, name)
  local time_ms, period_ms, duration_ms = read_entry(key, name)
  local is_listed = time_ms and not is_retired(period_ms, duration_ms)
  write_entry(key, name, "0", "")
  batch.answer(row, batch.OK, is_listed and tonumber(time_ms) or 0, clock.now_ms())
end

function actions.list(row, key)
  local fields, parts = redis.call("HGETALL", key), {}
  for at = 1, #fields, 2 do
    local time_ms, period_ms, duration_ms = string.match(fields[at + 1], ENTRY)
    for _, value in ipairs(time_ms and { fields[at], time_ms, period_ms, duration_ms } or {}) do
      counted.append(parts, value)
    end
  end
  batch.answer(row, batch.OK, 0, 0, table.concat(parts))
end

return rows.each({ "record" }, 4, function(row, keys, action, ...)
  actions[action](row, keys.record, ...)
end)
