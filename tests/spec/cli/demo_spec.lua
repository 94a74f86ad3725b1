local support = require "support"

describe("the demo", function()
  it("shows renewal, the hand-over, and crashes of a holder and of Redis", function()
    local demo = { support.paths.root .. "/scripts/demo.sh", support.paths.leasedog }
    local shown = support.spawn(demo, { group = true }):succeed(60000)
    assert.matches("A has the lock.*lease renewed.*B started.*kill %-9.*C has the lock", shown)
    assert.matches("kill %-9 of Redis.*never interrupted.*E started %d", shown)
    local token = assert(shown:match "D has the lock, with token (%d+)")
    assert.equal(token, shown:match "lock back, with token (%d+)")
  end)
end)
