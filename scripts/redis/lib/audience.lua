-- Who would hear a wake-up: a set of channels, or nil if that is not known. A publish costs as much
-- as a release, even to nobody, so a large call asks once. It can only know on a lone server:
-- listeners on other nodes are invisible from here.
-- Commands: INFO PUBSUB
local names = require("lib.names")

local LEAST_KEY_COUNT = 32

---@type table<string, boolean>?
local audience

if #KEYS >= LEAST_KEY_COUNT and ARGV[1] == "classic" then
  local info = redis.pcall("INFO", "stats", "replication", "cluster")
  local channel_count = type(info) == "string"
    and string.find(info, "\npubsub_patterns:0\r", 1, true)
    and string.find(info, "\nconnected_slaves:0\r", 1, true)
    and string.find(info, "\nrepl_backlog_active:0\r", 1, true)
    and string.find(info, "\ncluster_enabled:0\r", 1, true)
    and string.match(info, "\npubsub_channels:(%d+)")
  -- Listing them must be cheaper than publishing.
  local channels = channel_count
    and channel_count + 0 <= 2 * #KEYS
    and redis.pcall("PUBSUB", "CHANNELS", names.ANY_CHANNEL)
  if channels and not channels.err then
    audience = {}
    for _, channel in ipairs(channels) do
      audience[channel] = true
    end
  end
end

return audience
