-- What the workers contend for. A family is the kinds of lock that may share a name:
--   requests   acquire options, of which each attempt picks one
--   allows     whether these holds (each has `kind`) may exist together
--   keeps_data   its tokens start again if Redis loses its data, so it is spared lossy faults
-- Rounds take the families and the topologies in turn.
local function at_most(count)
  return function(holds)
    return #holds <= count
  end
end

return {
  { name = "exclusive", requests = { { kind = "exclusive" } }, allows = at_most(1) },
}
