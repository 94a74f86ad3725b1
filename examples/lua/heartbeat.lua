-- A service registry. An instance is listed while it holds its own name: the watchdog is its
-- heartbeat, and one that crashes or hangs drops out by itself.
-- Usage: luajit heartbeat.lua serve ID ADDRESS [LEASE] | luajit heartbeat.lua list
local leasedog = require "leasedog"

local command, id, address, lease = arg[1], arg[2], arg[3], arg[4] or "3s"
local engine = leasedog.assert(leasedog.connect { prefix = "service:api:" })

local function serve()
  leasedog.assert(engine:set_policy("lease", lease))
  leasedog.assert(engine:set_policy("stall_limit", "10s"))
  while true do
    engine:progress()
    local registration = leasedog.assert(engine:acquire(id, {
      label = address,
      on_lost = function(_, reason)
        print("dropped out: " .. reason)
      end,
    }))
    print("registered " .. id)
    while registration:is_held() do
      engine:progress()
      engine:sleep("100ms") -- the service's own work goes here
    end
    registration:release()
  end
end

local function list()
  for _, instance in ipairs(leasedog.assert(engine:list())) do
    local holder = instance.holders[1]
    if holder then
      print(("%s at %s"):format(instance.name, holder.label))
    end
  end
end

if command == "serve" and address then
  serve()
elseif command == "list" then
  list()
else
  error("usage: heartbeat.lua serve ID ADDRESS [LEASE] | heartbeat.lua list", 0)
end
engine:close()
