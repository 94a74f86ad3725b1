-- Carries a cluster's bus over loopback, so that a test can partition it. Each node dials from a
-- loopback address of its own, which tells the relay whose bytes are whose.
local support = require "support"

local bus_relay = {}
local Relay = {}
Relay.__index = Relay

local PROGRAM = [[
  local uv = require "luv"
  local isolated
  uv.new_signal():start("sigpipe", function() end)

  local function carry(from, to, ends)
    from:read_start(function(_, bytes)
      if not bytes then
        for _, socket in ipairs { from, to } do
          local _ = socket:is_closing() or socket:close()
        end
      elseif not ends[isolated] then
        to:write(bytes)
      end
    end)
  end

  local function listen(port, address)
    local listener = uv.new_tcp()
    listener:bind("127.0.0.1", 0)
    listener:listen(64, function()
      local near, far = uv.new_tcp(), uv.new_tcp()
      listener:accept(near)
      local ends = { [address] = true, [(near:getpeername() or {}).ip or address] = true }
      far:connect("127.0.0.1", port, function()
        carry(near, far, ends)
        carry(far, near, ends)
      end)
    end)
    return listener:getsockname().port
  end

  local orders = uv.new_pipe()
  orders:open(0)
  orders:read_start(function(_, line)
    local address, port = assert(line, "the test has ended"):match "(%S+) (%d*)"
    isolated = port == "" and address or isolated
    print(address .. (port == "" and " isolated" or " at " .. listen(tonumber(port), address)))
    io.stdout:flush()
  end)
  uv.run()
]]

function bus_relay.start()
  return setmetatable({ process = support.spawn_lua(PROGRAM, { stdin = true }) }, Relay)
end

-- Returns the port that leads to the bus of the node that dials from `address`.
function Relay:add(bus_port, address)
  self.process:write(("%s %d\n"):format(address, bus_port))
  return tonumber((self.process:expect(address .. " at (%d+)\n")))
end

function Relay:isolate(address)
  self.process:write(address .. " \n")
  self.process:expect(address .. " isolated")
end

return bus_relay
