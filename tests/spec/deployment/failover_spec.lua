local scenarios = require "failovers.scenarios"

local SETTINGS = {
  lock_count = 300,
  policy = 'lease = "1m", renew_ratio = 0.05',
  settle_ms = 0,
  detect_ms = 1000,
  moved_slot_count = 200,
}

describe("held locks, tokens and waiters come through", function()
  for _, name in ipairs { "sentinel_failover", "cluster_failover", "resharding" } do
    it((name:gsub("_", " ")), function()
      assert.matches("300 locks kept", scenarios[name](SETTINGS))
    end)
  end
end)
