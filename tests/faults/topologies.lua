-- Where the locks live. `start(options)` passes `options` (args, env) to each data server, and
-- returns a deployment:
--   primaries()   the servers that hold locks now
--   route()       a URL for one worker, and the proxy that it leads through, if any
-- A topology's own `faults` join those of faults.lua, and its `skips(fault)` may leave some out.
local support = require "support"
local deployments = require "support.deployments"
local failovers = require "faults.failovers"

local function start_single(options)
  local redis = support.start_redis(options)
  return {
    primaries = function()
      return { redis }
    end,
    route = function()
      local proxy = support.start_proxy(redis)
      return proxy.url, proxy
    end,
  }
end

-- Longer than any pause that faults.lua makes, so that failovers happen only on purpose.
local DETECT_MS = 2500

local function without_proxies(group)
  return {
    group = group,
    primaries = function()
      return group:primaries()
    end,
    route = function()
      return group.url
    end,
  }
end

local function start_sentinel(options)
  options.down_after_ms = DETECT_MS
  return without_proxies(deployments.start_sentinel(options))
end

local function start_cluster(options)
  options.node_timeout_ms, options.has_replicas = DETECT_MS, true
  return without_proxies(deployments.start_cluster(options))
end

-- Here no fault is excused: every failover must keep each lock that was granted.
local function is_lossy(fault)
  return fault.is_lossy
end

return {
  { name = "single", start = start_single },
  { name = "sentinel", start = start_sentinel, faults = failovers.sentinel, skips = is_lossy },
  { name = "cluster", start = start_cluster, faults = failovers.cluster, skips = is_lossy },
}
