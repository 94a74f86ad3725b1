-- Names the commands that holding a lock takes and this user may not run. A plain call, not a
-- batch. ARGV[1] is a key to try them on; if every one fails, the fault is that key's.
local rights = require("lib.rights")

local missing = rights.denied(rights.NEEDED, ARGV[1])
return #missing < #rights.NEEDED and table.concat(missing, ", ") or ""
