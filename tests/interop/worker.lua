-- Three tasks that increment the tally in two steps until the stop file exists; prints how often.
-- Usage: worker.lua URL KIND NAME[,NAME...] DIRECTORY
local leasedog = require "leasedog"
local stage = require "interop.stage"
local support = require "support"

local url, kind, joined_names, directory = ...
local engine, names, turns = assert(leasedog.connect(url)), {}, 0
for name in joined_names:gmatch "[^,]+" do
  table.insert(names, name)
end

local function increment()
  local ours, theirs = support.read_file(directory .. "/tally"):match "(%d+) (%d+)"
  support.write_file(directory .. "/tally", ("%d %d\n"):format(ours + 1, theirs))
  turns = turns + 1
end

for _ = 1, 3 do
  engine:spawn(function()
    while not support.read_file(directory .. "/stop") do
      local lock = assert(engine:acquire(names[2] and names or names[1], stage.options(kind)))
      increment()
      lock:release()
    end
  end)
end
engine:run()
engine:close()
print(turns)
