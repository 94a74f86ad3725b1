-- Where the locks live. `start(options)` passes `options` (args, env) to each data server, and
-- returns a deployment:
--   primaries()   the servers that hold locks now
--   route()       a URL for one worker, and the proxy that it leads through, if any
-- A topology's own `faults` join those of faults.lua, and its `skips(fault)` may leave some out.
local support = require "support"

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

return {
  { name = "single", start = start_single },
}
