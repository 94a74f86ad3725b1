-- leasedog from C, measured by `leasedog bench`.
local cjson = require "cjson"
local support = require "support"

local program = {}

local RUN_TIMEOUT_MS = 300000

-- Returns the figures of one run. `options` maps option names to values.
function program.bench(url, workload, options)
  local argv = { support.paths.leasedog, "bench", workload, "--json", "--url", url }
  for name, value in pairs(options) do
    table.insert(argv, ("--%s=%s"):format(name:gsub("_", "-"), value))
  end
  return cjson.decode(support.spawn(argv):succeed(RUN_TIMEOUT_MS))
end

function program.hold(url, count, seconds, lease_ms)
  local policy = support.temp_file("lease.lua", ("return { lease = %d }"):format(lease_ms))
  return program.bench(url, "hold", { count = count, seconds = seconds, policy = policy })
end

local Contender = {}
Contender.__index = Contender

-- `options` go to each of its runs.
function program.contender(label, redis, options)
  return setmetatable({ label = label, redis = redis, options = options }, Contender)
end

function Contender.prepare() end

function Contender:measure(work, seconds)
  local options = { seconds = seconds, in_flight = work.lanes, processes = work.processes }
  for name, value in pairs(self.options) do
    options[name] = value
  end
  return program.bench(self.redis.url, work.workload, options)
end

function Contender:hold(count, seconds, lease_ms)
  local result = program.hold(self.redis.url, count, seconds, lease_ms)
  return { kept = result.kept, bytes_per_lock = result.client_heap_bytes_per_lock }
end

return program
