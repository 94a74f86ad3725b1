-- Consumers share a queue's partitions. Each has one owner, so its messages are handled in order,
-- and passes to another consumer if the owner dies. Here partition N is the file DIRECTORY/N, a
-- message to a line, and N.done is the offset reached.
-- Usage: luajit queue_consumer.lua DIRECTORY PARTITIONS [LEASE]
local leasedog = require "leasedog"

local directory, partitions = assert(arg[1], "name the queue's directory"), tonumber(arg[2]) or 4
local engine = leasedog.assert(leasedog.connect())
leasedog.assert(engine:set_policy("lease", arg[3] or "5s"))

local function read_offset(path)
  local file = io.open(path .. ".done")
  if not file then
    return 0
  end
  local offset = file:read("*n")
  file:close()
  return offset
end

-- A real store would refuse the write if it had seen a greater token.
local function commit(path, offset, token)
  local file = assert(io.open(path .. "." .. token, "w"))
  assert(file:write(offset, " ", token, "\n"))
  assert(file:close())
  assert(os.rename(path .. "." .. token, path .. ".done"))
end

local function consume(partition, lock)
  local path = directory .. "/" .. partition
  local messages = assert(io.open(path))
  messages:seek("set", read_offset(path))
  for message in messages:lines() do
    if not lock:is_held() then
      break
    end
    print(("partition %d: %s (token %s)"):format(partition, message, lock:token()))
    commit(path, messages:seek(), lock:token())
    engine:sleep("10ms") -- the work; the other partitions run meanwhile
  end
  messages:close()
end

for partition = 1, partitions do
  engine:spawn(function()
    repeat
      local is_drained, outcome, detail = engine:with_lock("queue:" .. partition, function(lock)
        consume(partition, lock)
      end)
      assert(is_drained or outcome == "lost", detail)
    until is_drained
  end)
end
engine:run()
engine:close()
