-- A busted output handler: each failure as it happens, then the counts for run_specs.lua.
local busted = require "busted"
local pretty = require "pl.pretty"

return function()
  local handler = require "busted.outputHandlers.base"()
  local passed, failed, running = 0, 0, nil

  local function report(element, _, message, trace)
    if element.descriptor == "after_each" and running and running.has_passed then
      passed, running.has_passed = passed - 1, false
    end
    failed = failed + 1
    local is_of_test = element.descriptor == "after_each" and running
    print("FAILED: " .. handler.getFullName(is_of_test and running.element or element))
    print(type(message) == "string" and message or pretty.write(message))
    print(trace and trace.traceback and trace.traceback:gsub("^\n", "") or "")
    return nil, true
  end

  busted.subscribe({ "failure" }, report)
  busted.subscribe({ "error" }, report)
  busted.subscribe({ "test", "end" }, function(element, _, status)
    running = { element = element, has_passed = status == "success" }
    passed = passed + (running.has_passed and 1 or 0)
    if status == "pending" then
      print("SKIPPED: " .. handler.getFullName(element))
    end
    return nil, true
  end)
  busted.subscribe({ "suite", "end" }, function()
    print(("\ncounts: %d %d"):format(passed, failed))
    return nil, true
  end)
  return handler
end
