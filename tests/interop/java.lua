-- A Java process that runs real Redisson: see Driver.java.
local support = require "support"

local java = { FOR_EVER = -1 }

local Java = {}
Java.__index = Java

local START_TIMEOUT_MS = 120000

function java.start(version, topology, url)
  local dir = support.paths.build .. "/interop/" .. version
  local argv = { "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp" }
  for _, word in ipairs { dir .. ":" .. dir .. "/lib/*", "Driver", topology, url } do
    table.insert(argv, word)
  end
  local process = support.spawn(argv, { stdin = true })
  process:expect("ready\n", "stdout", START_TIMEOUT_MS)
  return setmetatable({ process = process, last_id = 0 }, Java)
end

local function decode(text)
  assert(not text:find "^error", text)
  return text == "true" or text ~= "false" and (#text < 32 and tonumber(text) or text)
end

-- Returns a function that waits for the result, and one that tells whether it has come.
function Java:start(actor, command, kind, name, argument)
  self.last_id = self.last_id + 1
  local pattern = "\n" .. self.last_id .. " ([^\n]*)\n"
  name = type(name) == "table" and table.concat(name, ",") or name
  self.process:write(
    table.concat({ self.last_id, actor, command, kind, name, argument or 0 }, " ") .. "\n"
  )
  local function result(timeout_ms)
    return decode(self.process:expect(pattern, "stdout", timeout_ms))
  end
  return result, function()
    return self.process:stdout():find(pattern) ~= nil
  end
end

function Java:call(...)
  return self:start(...)()
end

return java
