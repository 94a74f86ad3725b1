-- A busted output handler: each failure as it happens, then the counts for run_specs.lua.
local busted = require "busted"
local pretty = require "pl.pretty"

return function()
  local handler = require "busted.outputHandlers.base"()
  local passed, failed, latest = 0, 0, nil

  local function report(element, _, message, trace)
    local test = element.descriptor == "after_each" and latest
    if test and test.has_passed then
      passed, failed, test.has_passed = passed - 1, failed + 1, false
    elseif not test or test.was_skipped then
      failed = failed + 1
    end
    print("FAILED: " .. handler.getFullName(test and test.element or element))
    print(type(message) == "string" and message or pretty.write(message))
    print(trace and trace.traceback and trace.traceback:gsub("^\n", "") or "")
    return nil, true
  end

  busted.subscribe({ "failure" }, report)
  busted.subscribe({ "error" }, report)
  busted.subscribe({ "test", "end" }, function(element, _, status)
    latest = { element = element, has_passed = status == "success" }
    latest.was_skipped = status == "pending"
    passed = passed + (latest.has_passed and 1 or 0)
    if latest.was_skipped then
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
