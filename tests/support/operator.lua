-- The `leasedog` program and the module, pointed at one server; and locks as Java stores them.
local cjson = require "cjson"
local support = require "support"

local operator = {}

operator.JAVA = "8743c9c0-0795-4907-87fd-6c719a6b4586:1"
operator.OTHER_JAVA = "0b6f1c52-7d1e-4a55-9a3c-0f5e2f6d7a11:42"

function operator.run(server, ...)
  return support.run { support.paths.leasedog, "--url", server.url, ... }
end

function operator.json(server, ...)
  local result = operator.run(server, "--json", ...)
  assert(result.stdout ~= "", result.stderr)
  return cjson.decode(result.stdout)
end

-- Runs lines through a piped console.
function operator.script(server, lines, ...)
  local argv = { support.paths.leasedog, "console", "--url", server.url, ... }
  return support.run(argv, { stdin = lines })
end

function operator.connect(server, options)
  options = options or {}
  options.url = server.url
  local engine = assert(require("leasedog").connect(options))
  support.defer(function()
    engine:close()
  end)
  return engine
end

function operator.store_hash(redis, key, ...)
  redis:call("HSET", key, ...)
  redis:call("PEXPIRE", key, 60000)
end

function operator.store_java_reader(redis, key, owner, lease_ms)
  operator.store_hash(redis, key, "mode", "read", owner, 1)
  if lease_ms then
    redis:call("SET", ("{%s}:%s:rwlock_timeout:1"):format(key, owner), 1, "PX", lease_ms)
  end
end

function operator.store_java_permit(redis, key, id, left_ms)
  redis:call("SETNX", key, 2)
  redis:call("ZADD", "{" .. key .. "}:timeout", ("%.0f"):format(os.time() * 1000 + left_ms), id)
end

function operator.names_of(statuses)
  local names = {}
  for index, status in ipairs(statuses) do
    names[index] = status.name
  end
  table.sort(names)
  return names
end

return operator
