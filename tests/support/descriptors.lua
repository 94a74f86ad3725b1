-- Finds descriptors that a test leaves open.
local uv = require "luv"
local cleanup = require "support.cleanup"
local wait = require "support.wait"

local descriptors = {}

-- What each open descriptor of a process (this one by default) refers to, by number.
function descriptors.list(pid)
  local dir, found = "/proc/" .. (pid or "self") .. "/fd", {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(dir)) do
    found[tonumber(name)] = uv.fs_readlink(dir .. "/" .. name)
  end
  return found
end

function descriptors.opened_since(before)
  local opened = {}
  for fd, target in pairs(descriptors.list()) do
    if not before[fd] then
      table.insert(opened, fd .. " -> " .. target)
    end
  end
  return opened
end

-- Fails the test if, after the clean-up of all that it starts from here on, more are open.
function descriptors.expect_no_leak()
  uv.new_tcp():close() -- libuv keeps one spare descriptor from its first stream on.
  local before = descriptors.list()
  cleanup.defer(function()
    wait.wait_until(function()
      local opened = descriptors.opened_since(before)
      return #opened == 0, table.concat(opened, ", ")
    end, "descriptors to be closed", 5000)
  end)
end

return descriptors
