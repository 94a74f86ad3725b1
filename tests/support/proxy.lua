-- A loopback TCP proxy that injects faults. It runs in a process of its own, because tests block.
-- Each call returns once it is in force. As on real TCP, a connection never skips bytes: they
-- arrive late, or nothing more arrives. A direction is "requests" or "replies"; nil means both.
local buffer = require "string.buffer"
local paths = require "support.paths"
local process = require "support.process"
local redis_client = require "support.redis_client"

local proxy = {}
local Proxy = {}
Proxy.__index = Proxy

-- `target` is a server, or any table with a port.
function proxy.start(target)
  local child = process.spawn { paths.luajit, paths.root .. "/tests/support/proxy_process.lua" }
  local port, control_port = child:expect "(%d+) (%d+)\n"
  local self = setmetatable({ process = child, port = tonumber(port) }, Proxy)
  self.control = redis_client.connect { port = tonumber(control_port) }
  self.url = ("redis://%s127.0.0.1:%d"):format((target.url or ""):match "//(.*@)" or "", port)
  self:retarget(target)
  return self
end

function Proxy:order(name, argument)
  return self.control:call(name, buffer.encode(argument))
end

-- Sends new connections to another server.
function Proxy:retarget(target)
  self:order("retarget", { host = target.host or "127.0.0.1", port = target.port })
end

function Proxy:delay(ms, direction)
  self:order("delay", { ms = ms, direction = direction })
end

-- Lets each connection carry only so many bytes a second, until heal().
function Proxy:throttle(bytes_per_s, direction)
  self:order("throttle", { bytes_per_s = bytes_per_s, direction = direction })
end

-- Delays every other connection by `ms` more each way, until heal(). So a client's messages may
-- overtake its replies, or fall behind them. `parity` (0 or 1) says which connections.
function Proxy:skew(ms, parity)
  self:order("skew", { ms = ms, parity = parity })
end

-- Holds back all bytes, and the news of a close, until heal().
function Proxy:black_hole(direction)
  self:order("black_hole", direction)
end

-- Closes each new connection at once, until heal().
function Proxy:refuse()
  self:order "refuse"
end

-- Ends delays, black holes, refusal and rules. What was held back arrives now.
function Proxy:heal()
  self:order "heal"
end

-- Closes every connection, and discards what was held back.
function Proxy:cut()
  self:order "cut"
end

-- Sends bytes to every client, as if from the server.
function Proxy:garbage(bytes)
  self:order("garbage", bytes)
end

-- Acts on the next request that contains the plain text rule.match (any request, if nil), or on
-- the next rule.times of them. The action is one of:
--   drop = direction           this connection carries nothing more that way
--   cut = direction            closes it, before the request passes or in place of its reply
--   delay = direction, ms = n  holds this connection's traffic that way for so long
--   answer = bytes             replies in the server's place
function Proxy:on_request(rule)
  self:order("on_request", rule)
end

-- How many requests rules have acted on.
function Proxy:hits()
  return self:order("count", "hits")
end

-- How many connections have been made to it.
function Proxy:connections()
  return self:order("count", "connections")
end

return proxy
