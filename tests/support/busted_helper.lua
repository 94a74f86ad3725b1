-- Gives each file, `describe` and test a clean-up scope.
local busted = require "busted"
local cleanup = require "support.cleanup"
require "support"

local function passing_on(action)
  return function()
    action()
    return nil, true
  end
end

for _, block in ipairs { "file", "describe" } do
  busted.subscribe({ block, "start" }, passing_on(cleanup.open_scope))
  busted.subscribe({ block, "end" }, passing_on(cleanup.close_scope))
end
busted.before_each(cleanup.open_scope)
busted.after_each(cleanup.close_scope)
