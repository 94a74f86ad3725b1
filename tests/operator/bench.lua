-- Lists 100,000 locks among a million other keys, and reports how long Redis was ever busy with one
-- command, by its own slow log. Then times how soon a holder hears of a forced release.
local cleanup = require "support.cleanup"
local operator = require "support.operator"
local support = require "support"

local LOCK_COUNT, OTHER_COUNT, CHUNK, FORCE_COUNT = 100000, 1000000, 50000, 200

-- A tenth of the others are hashes with a TTL, which only a closer look tells from locks.
local FILL = [[for n = ARGV[1] + 0, ARGV[2] + 0 do
  if n % 10 > 0 then
    redis.call("SET", "cache:" .. n, "value")
  else
    redis.call("HSET", "session:" .. n, "user", n)
    redis.call("EXPIRE", "session:" .. n, 3600)
  end
end]]

local function fill(redis)
  for first = 1, OTHER_COUNT, CHUNK do
    redis:call("EVAL", FILL, 0, first, first + CHUNK - 1)
  end
  local engine = operator.connect(redis)
  for number = 1, LOCK_COUNT do
    engine:acquire_async("player:" .. number, { lease = "1h" }, assert)
  end
  engine:run()
end

local function time_listing(redis)
  redis:call("CONFIG", "SET", "slowlog-log-slower-than", 200, "slowlog-max-len", 100000)
  redis:call("SLOWLOG", "RESET")
  local started_ms, cpu_before_ms = support.now_ms(), support.cpu_ms(redis.pid)
  local listing = support.spawn { support.paths.leasedog, "list", "--url", redis.url }
  listing:expect "player:"
  local first_ms = support.now_ms() - started_ms
  local output = listing:succeed(120000)
  local total_ms, cpu_ms = support.now_ms() - started_ms, support.cpu_ms(redis.pid) - cpu_before_ms
  assert(select(2, output:gsub("\nplayer:", "")) == LOCK_COUNT, "the listing is not complete")

  local times_us = {}
  for index, entry in ipairs(redis:call("SLOWLOG", "GET", -1)) do
    times_us[index] = entry[3]
  end
  table.sort(times_us)
  print(
    ("first row after %d ms, all %d after %d ms, for %d ms of Redis's CPU"):format(
      first_ms,
      LOCK_COUNT,
      total_ms,
      cpu_ms
    )
  )
  print(
    ("of the %d commands over 0.2 ms: median %.1f ms, 99%% %.1f ms, longest %.1f ms"):format(
      #times_us,
      times_us[math.ceil(#times_us / 2)] / 1000,
      times_us[math.ceil(#times_us * 0.99)] / 1000,
      times_us[#times_us] / 1000
    )
  )
end

local function time_forcing(redis)
  local now_ms, holder, times_ms = require("leasedog").now_ms, operator.connect(redis), {}
  local forcer = operator.connect(redis)
  for round = 1, FORCE_COUNT do
    local lock = assert(holder:acquire("stuck"))
    local started_ms = now_ms()
    assert(forcer:force_release("stuck"))
    while lock:is_held() do
      holder:sleep(1)
    end
    times_ms[round] = now_ms() - started_ms
  end
  table.sort(times_ms)
  local report =
    "from the call to force until the holder knows: median %.1f ms, longest of %d %.1f ms"
  print(report:format(times_ms[FORCE_COUNT / 2], FORCE_COUNT, times_ms[FORCE_COUNT]))
end

cleanup.scoped(function()
  local redis = support.start_redis()
  fill(redis)
  time_listing(redis)
  time_forcing(redis)
end)
