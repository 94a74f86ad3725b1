-- Names the commands that this user may not run on the key ARGV[1]: those that holding a lock
-- takes, and, if there is an ARGV[2], the others too. A plain call, not a batch.
local rights = require("lib.rights")

local missing = rights.denied(rights.NEEDED, ARGV[1])
if #missing == #rights.NEEDED then
  return "" -- the fault is the key's
end
for _, command in ipairs(ARGV[2] and rights.denied(rights.USEFUL, ARGV[1]) or {}) do
  missing[#missing + 1] = command
end
return table.concat(missing, " ")
