-- A driver is a long-lived process that locks with one library. It gets Redis's port as its last
-- argument, reads one order a line, and answers each with one line of JSON.
--
--   order   WORK VARIANT PREFIX LANES NAMES MILLISECONDS LEASE_MS (0: the library's default)
--   pairs   Each lane repeats a pair on the name PREFIX .. (lane % NAMES), of eight digits, until
--           the time is up. Answer: ops, ops_in_time, elapsed_us, cpu_us, and latencies, which
--           maps microseconds, rounded down to seven bits, to counts. A JVM adds jit_ms.
--   waits   The same, with latencies that end at the grant.
--   take    Takes NAMES locks, LANES at a time, within the time, and keeps them. Answer: ops.
--   memory  Answer: bytes, the live heap after a collection.
--   drop    Forgets the locks that were taken, without releasing them. Answer: {}.
local cjson = require "cjson"
local support = require "support"

local driver = {}
local Driver = {}
Driver.__index = Driver

local ANSWER_TIMEOUT_MS = 120000

function driver.start(argv, redis)
  argv = { unpack(argv) }
  table.insert(argv, redis.port)
  local process = support.spawn(argv, { stdin = true })
  return setmetatable({ process = process, read_bytes = 0 }, Driver)
end

function driver.format_order(order)
  local words = { order.work, order.variant, order.prefix, order.lanes, order.names }
  return ("%s %d %d"):format(table.concat(words, " "), order.seconds * 1000, order.lease_ms or 0)
end

function Driver:send(order)
  self.process:write(driver.format_order(order) .. "\n")
end

function Driver:receive()
  local line = support.wait_until(function()
    local is_running = self.process:is_running()
    local answer = self.process:stdout():match("^[^\n]*\n", self.read_bytes + 1)
    return answer or not is_running and error(self.process:describe(), 0)
  end, "a driver's answer", ANSWER_TIMEOUT_MS)
  self.read_bytes = self.read_bytes + #line
  return cjson.decode(line)
end

function Driver:ask(order)
  self:send(order)
  return self:receive()
end

return driver
