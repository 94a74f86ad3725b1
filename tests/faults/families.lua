-- What the workers contend for. A family is the kinds of lock that may share a name:
--   requests   acquire options, of which each attempt picks one
--   allows     whether these holds (each has `kind`) may exist together
--   keeps_data   its tokens start again if Redis loses its data, so it is spared lossy faults
--   is_fair    requests are served in the order of their arrival
--   groups     most contended attempts take several names at once
-- Rounds take the families and the topologies in turn.
local function at_most(count)
  return function(holds)
    return #holds <= count
  end
end

local function readers_or_one_writer(holds)
  for _, hold in ipairs(holds) do
    if hold.kind == "write" then
      return #holds == 1
    end
  end
  return true
end

return {
  { name = "exclusive", requests = { { kind = "exclusive" } }, allows = at_most(1) },
  { name = "fenced", requests = { { kind = "fenced" } }, allows = at_most(1), keeps_data = true },
  { name = "fair", requests = { { kind = "fair" } }, allows = at_most(1), is_fair = true },
  {
    name = "read_write",
    requests = { { kind = "read" }, { kind = "read" }, { kind = "write" } },
    allows = readers_or_one_writer,
  },
  { name = "permit", requests = { { kind = "permit", permits = 2 } }, allows = at_most(2) },
  { name = "group", requests = { { kind = "exclusive" } }, allows = at_most(1), groups = true },
}
