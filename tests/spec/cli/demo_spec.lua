local support = require "support"

describe("the demo", function()
  it("shows renewal, the hand-over and a crash", function()
    local demo = { support.paths.root .. "/scripts/demo.sh", support.paths.leasedog }
    local shown = support.spawn(demo, { group = true }):succeed(60000)
    assert.matches("A has the lock.*lease renewed.*B started.*kill %-9.*C has the lock", shown)
  end)
end)
