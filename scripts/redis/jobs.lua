-- What is remembered of the jobs of `leasedog run`.
--
-- Arguments: the action, the job's name, its period or 0, and a time. With the key of one job's
-- period, "check" answers with when its last successful run started, or 0, and the time now; "mark"
-- takes such a start. With the hash of all jobs, "note" takes the duration of a run that has just
-- succeeded, "retire" answers with when the job last succeeded, or 0, and "list" with each name,
-- end, period and duration.
-- Commands: GET HDEL HGETALL HLEN HMGET HRANDFIELD HSET PEXPIRE SET
local batch = require("lib.batch")
local clock = require("lib.clock")
local counted = require("lib.counted")
local rows = require("lib.rows")

local MOST_JOBS, SAMPLE_SIZE, KEPT_MS = 1000, 32, "7776000000"
local SUCCESS = "^(%d+):(%d+):(%d*)$" -- a retired job has no duration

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
    local ended_ms, period_ms = string.match(sample[at + 1], SUCCESS)
    local rank = ended_ms and ended_ms * (period_ms == "0" and 1 or 2) or 0
    if rank < lowest_rank and sample[at] ~= kept_name then
      lowest, lowest_rank = sample[at], rank
    end
  end
  redis.call("HDEL", key, lowest)
end

local function read_success(key, name)
  return string.match(redis.call("HMGET", key, name)[1] or "", SUCCESS)
end

local function write_success(key, name, period_ms, duration_ms)
  local is_full = redis.call("HLEN", key) >= MOST_JOBS
  local success = string.format("%.0f:%s:%s", clock.now_ms(), period_ms, duration_ms)
  if redis.call("HSET", key, name, success) == 1 and is_full then
    drop_one(key, name)
  end
  redis.call("PEXPIRE", key, KEPT_MS)
end

-- A run by hand must not silence the alert on a job whose schedule is broken.
function actions.note(_, key, name, period_ms, duration_ms)
  local _, known_period_ms = read_success(key, name)
  write_success(key, name, period_ms == "0" and known_period_ms or period_ms, duration_ms)
end

-- It leaves an entry, which outranks the success on a quorum's server that misses this.
function actions.retire(row, key, name)
  local ended_ms, _, duration_ms = read_success(key, name)
  write_success(key, name, "0", "")
  batch.answer(row, batch.OK, duration_ms ~= "" and tonumber(ended_ms or 0) or 0, clock.now_ms())
end

function actions.list(row, key)
  local fields, parts = redis.call("HGETALL", key), {}
  for at = 1, #fields, 2 do
    local ended_ms, period_ms, duration_ms = string.match(fields[at + 1], SUCCESS)
    for _, value in ipairs(ended_ms and { fields[at], ended_ms, period_ms, duration_ms } or {}) do
      counted.append(parts, value)
    end
  end
  batch.answer(row, batch.OK, 0, 0, table.concat(parts))
end

return rows.each({ "record" }, 4, function(row, keys, action, ...)
  actions[action](row, keys.record, ...)
end)
