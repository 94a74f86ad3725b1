-- What policy functions cost in pipelined throughput. Each round runs every policy once, in a
-- rotating order, and compares it with that round's constants, so that drift in load cancels out.
-- Usage: policy_cost.lua ROUNDS
local cjson = require "cjson"
local cleanup = require "support.cleanup"
local support = require "support"

local SECONDS_PER_RUN = "0.5"

-- The first is the yardstick. The second is the same again, and shows the noise.
local POLICIES = {
  { title = "constants", name = "default" },
  { title = "constants again", name = "default" },
  { title = "lease is a function", source = "return { lease = function() return 30000 end }" },
  { title = "adaptive (two functions)", name = "adaptive" },
  {
    title = "lease matches the name",
    source = [[return { lease = function(lock)
      return lock.name:match("^player:%d+") and "10s" or "30s"
    end }]],
  },
}

local function median(values)
  table.sort(values)
  return (values[math.floor((#values + 1) / 2)] + values[math.ceil((#values + 1) / 2)]) / 2
end

local function measure(redis, policy)
  local argv = { support.paths.leasedog, "bench", "pipelined", "--json", "--url", redis.url }
  for _, word in ipairs { "--seconds", SECONDS_PER_RUN, "--policy", policy.name } do
    table.insert(argv, word)
  end
  return cjson.decode(support.spawn(argv):succeed())
end

local function report(policy)
  local rates, shares, client_us, redis_us = {}, {}, {}, {}
  for round, run in ipairs(policy.runs) do
    rates[round] = run.ops_per_s
    client_us[round], redis_us[round] = run.client_cpu_us_per_op, run.redis_cpu_us_per_op
    shares[round] = run.ops_per_s / POLICIES[1].runs[round].ops_per_s
  end
  local row = "%-26s %12.0f %+9.1f%% %14.2f us %14.2f us"
  local change = 100 * (median(shares) - 1)
  print(row:format(policy.title, median(rates), change, median(client_us), median(redis_us)))
end

cleanup.scoped(function()
  local redis, rounds = support.start_redis(), assert(tonumber(arg[1]), "how many rounds?")
  for _, policy in ipairs(POLICIES) do
    policy.name = policy.name or support.temp_file("policy.lua", policy.source)
    policy.runs = {}
  end
  for round = 1, rounds do
    for turn = 1, #POLICIES do
      local policy = POLICIES[(round + turn) % #POLICIES + 1]
      policy.runs[round] = measure(redis, policy)
    end
  end
  local heading = "%-26s %12s %10s %17s %17s"
  local title = "median of " .. rounds
  print(heading:format(title, "pairs/s", "change", "client CPU/pair", "Redis CPU/pair"))
  for _, policy in ipairs(POLICIES) do
    report(policy)
  end
end)
