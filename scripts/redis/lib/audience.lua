-- Who would hear a wake-up. A publish costs as much as a release, even to nobody, so a large call
-- asks once. It can only know on a lone server: listeners on other nodes are invisible from here.

local LEAST_KEY_COUNT = 32

local audience = { is_known = false, is_empty = false, channels = {} }

local function survey()
  local info = redis.pcall("INFO", "stats", "replication", "cluster")
  local channel_count = type(info) == "string"
    and string.find(info, "\npubsub_patterns:0\r", 1, true)
    and string.find(info, "\nconnected_slaves:0\r", 1, true)
    and string.find(info, "\nrepl_backlog_active:0\r", 1, true)
    and string.find(info, "\ncluster_enabled:0\r", 1, true)
    and string.match(info, "\npubsub_channels:(%d+)")
  -- Listing them must be cheaper than publishing.
  if not channel_count or channel_count + 0 > 2 * #KEYS then
    return
  end
  local channels = redis.pcall("PUBSUB", "CHANNELS", "redisson_*")
  audience.is_known = not channels.err
  audience.is_empty = audience.is_known and #channels == 0
  for _, channel in ipairs(channels) do
    audience.channels[channel] = true
  end
end

if #KEYS >= LEAST_KEY_COUNT and ARGV[1] == "classic" then
  survey()
end

return audience
