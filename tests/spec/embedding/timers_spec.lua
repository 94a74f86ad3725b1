local support = require "support"

describe("the reactor's timers", function()
  it("each run once and in order, however they are moved and stopped", function()
    local result = support.run { support.paths.program "reactor_timers" }
    assert.equal(0, result.status, result.stderr)
    assert.is_true(tonumber(result.stdout) > 10000)
  end)
end)
