-- Undoes what a test started, newest first, when the block that started it ends.
local cleanup = {}

local scopes = { {} }

function cleanup.defer(action)
  table.insert(scopes[#scopes], action)
end

function cleanup.open_scope()
  table.insert(scopes, {})
end

-- Runs every action even if some fail, then raises their errors together.
function cleanup.close_scope()
  local actions, errors = scopes[#scopes], {}
  while #actions > 0 do
    local ok, err = pcall(table.remove(actions))
    if not ok then
      table.insert(errors, tostring(err))
    end
  end
  table.remove(scopes)
  if #errors > 0 then
    error(table.concat(errors, "\n"), 0)
  end
end

-- Calls `body` in a scope of its own, for use outside busted.
function cleanup.scoped(body)
  cleanup.open_scope()
  local ok, result = xpcall(body, debug.traceback)
  local closed, close_error = pcall(cleanup.close_scope)
  if not (ok and closed) then
    error(ok and close_error or result, 0)
  end
  return result
end

return cleanup
