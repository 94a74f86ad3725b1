-- What the hoarder (hoarder.c) runs short of. Each round has one strain, beside its first faults.
--   shape(proxy)        sets up the hoarder's own link, where the topology has proxies
--   once_granted(proxy) acts on that link while the hoarder holds its locks
local random = require "faults.random"

local ROUND_TRIP_MS = 200

return {
  {
    name = "link",
    shape = function(proxy)
      local outward_ms = random.between(0, ROUND_TRIP_MS)
      proxy:delay(outward_ms, "requests")
      proxy:delay(ROUND_TRIP_MS - outward_ms, "replies")
    end,
  },
  { name = "memory" },
  {
    name = "descriptors",
    once_granted = function(proxy)
      proxy:cut()
    end,
  },
}
