local scenarios = require "failovers.scenarios"

describe("a holder beside a deposed primary is told before a rival is granted, in a", function()
  for _, name in ipairs { "sentinel_partition", "cluster_partition" } do
    it((name:gsub("_", " ")), function()
      local settings = { policy = "lease = 5000", detect_ms = 1000 }
      assert.matches("the holder was told", scenarios[name](settings))
    end)
  end
end)
