-- A contender that runs in driver processes. Its samples have `leasedog bench`'s field names.
local driver = require "bench.driver"
local figures = require "bench.figures"
local support = require "support"

local driven = {}
local Contender = {}
Contender.__index = Contender

-- As long as the prefix of `leasedog bench`.
local PREFIX = "leasedog-bench:0123456789:"
local TRIAL_SECONDS = 1
local QUIET_JIT_SHARE = 0.03
local BURST_LANES, BURST_LIMIT_SECONDS = 1024, 40
local COUNT_KEYS = "return #redis.call('KEYS', ARGV[1])"

-- `setup` has label, argv, variants (its ways to do the work) and, optionally, is_peer and
-- start(redis), which stands in for argv.
function driven.contender(setup, redis)
  setup.redis, setup.drivers, setup.chosen = redis, {}, {}
  return setmetatable(setup, Contender)
end

function Contender:start_driver()
  return self.start and self.start(self.redis) or driver.start(self.argv, self.redis)
end

local function summarise(answers, seconds, redis_cpu_us)
  local sum, counts = { ops = 0, ops_in_time = 0, cpu_us = 0, jit_ms = 0 }, {}
  local fewest_ops, elapsed_us = math.huge, 0
  for _, answer in ipairs(answers) do
    for field in pairs(sum) do
      sum[field] = sum[field] + (answer[field] or 0)
    end
    for micros, count in pairs(answer.latencies) do
      counts[tonumber(micros)] = (counts[tonumber(micros)] or 0) + count
    end
    fewest_ops = math.min(fewest_ops, answer.ops)
    elapsed_us = math.max(elapsed_us, answer.elapsed_us)
  end
  return {
    -- The time that the last waiters spend asleep is not held against a library.
    ops_per_s = math.max(sum.ops / elapsed_us * 1e6, sum.ops_in_time / seconds),
    p50_us = figures.quantile(counts, 0.5),
    p99_us = figures.quantile(counts, 0.99),
    max_us = figures.quantile(counts, 1),
    client_cpu_us_per_op = sum.cpu_us / sum.ops,
    redis_cpu_us_per_op = redis_cpu_us / sum.ops,
    least_share = #answers > 1 and fewest_ops * #answers / sum.ops or nil,
    jit_share = sum.jit_ms / 1000 / seconds / #answers,
  }
end

function Contender:run(work, variant, seconds)
  local is_contended = work.workload == "contended"
  local order = { variant = variant, prefix = PREFIX, lanes = work.lanes, seconds = seconds }
  order.work, order.names = is_contended and "waits" or "pairs", is_contended and 1 or work.lanes
  for i = #self.drivers + 1, work.processes do
    self.drivers[i] = self:start_driver()
  end
  local answers, cpu_before_us = {}, figures.redis_cpu_us(self.redis)
  for i = 1, work.processes do
    self.drivers[i]:send(order)
  end
  support.sleep(seconds * 1000)
  for i = 1, work.processes do
    answers[i] = self.drivers[i]:receive()
  end
  return summarise(answers, seconds, figures.redis_cpu_us(self.redis) - cpu_before_us)
end

-- Tries the variants in turn, again and again while a JIT is busy, and picks the fastest.
function Contender:prepare(work, limit_seconds)
  local end_ms = support.now_ms() + limit_seconds * 1000 * math.sqrt(work.processes)
  local best, jit_share
  repeat
    best, jit_share = { ops_per_s = -1 }, 0
    for _, variant in ipairs(self.variants) do
      local trial = self:run(work, variant, math.min(TRIAL_SECONDS, limit_seconds))
      jit_share = jit_share + trial.jit_share / #self.variants
      if trial.ops_per_s > best.ops_per_s then
        best, self.chosen[work] = trial, variant
      end
    end
  until jit_share < QUIET_JIT_SHARE or support.now_ms() > end_ms
end

function Contender:measure(work, seconds)
  local sample = self:run(work, self.chosen[work] or self.variants[1], seconds)
  sample.variant = #self.variants > 1 and self.chosen[work] or nil
  return sample
end

-- What is kept is what Redis still has.
function Contender:hold(count, seconds, lease_ms)
  local holder = self.drivers[1]
  local function ask(work, names, limit_seconds)
    local order = { work = work, names = names, seconds = limit_seconds, lease_ms = lease_ms }
    order.variant, order.prefix, order.lanes = self.hold_variant, PREFIX, BURST_LANES
    return holder:ask(order)
  end
  ask("pairs", BURST_LANES, 0.1)
  local bytes_before = ask("memory", 1, 0).bytes
  ask("take", count, BURST_LIMIT_SECONDS)
  support.sleep(seconds * 1000)
  -- An idle leasedog driver writes its era again after a flush, so not every key is a lock.
  local kept = self.redis:call("EVAL", COUNT_KEYS, 0, "*" .. PREFIX .. "*")
  local bytes = ask("memory", 1, 0).bytes - bytes_before
  ask("drop", 1, 0)
  return { kept = kept, bytes_per_lock = bytes / math.max(kept, 1) }
end

return driven
