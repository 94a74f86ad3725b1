local support = require "support"

local POLICY = [[
return {
  lease = "60s",
  retry_interval = 10,
  backoff = function(lock) return math.min(lock.attempt, 5) end,
  rules = { { match = "kept", lease = "90s" } },
}
]]

describe("running out of memory", function()
  for mode, what in pairs { once = "at each allocation in turn", lasting = "for a while" } do
    it(what .. " gives each request one outcome, and leaves no lock", function()
      local redis = support.start_redis { unix = true }
      local argv = { support.paths.program "allocations", mode, redis.url }
      table.insert(argv, support.temp_file("policy.lua", POLICY))
      local result = support.run(argv, { timeout_ms = 300000 })
      local last_line = result.stdout:match "([^\n]*)\n$"
      assert.same({ 0, "" }, { result.status, result.stderr }, last_line)
      assert.is_true(tonumber(last_line:match "^%d+") > 100, last_line)
      assert.same({ "0", {} }, redis:call("SCAN", 0, "COUNT", 1e6, "TYPE", "hash"))
    end)
  end
end)
