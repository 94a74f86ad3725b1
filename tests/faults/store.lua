-- The resource that the locks protect: a counter for each name, in a Redis that no fault touches.
-- It refuses a token lower than one that it has seen, and counts the writes that it accepts.
local store = {}

local FENCE = [[
  local highest = redis.call("HGET", KEYS[1], "token") or 0
  if ARGV[1] + 0 < highest + 0 then return false end
  redis.call("HSET", KEYS[1], "token", ARGV[1])
]]
local READ = FENCE .. [[return redis.call("HINCRBY", KEYS[1], "value", 0)]]
local WRITE = FENCE .. [[
  redis.call("HSET", KEYS[1], "value", ARGV[2])
  return redis.call("HINCRBY", KEYS[1], "writes", 1)
]]

-- Each returns false if the token is refused.
function store.read(client, name, token)
  return client:call("EVAL", READ, 1, name, token)
end

function store.write(client, name, token, value)
  return client:call("EVAL", WRITE, 1, name, token, value)
end

-- By name: the counter's value, and how many increments were accepted.
function store.totals(client)
  local totals = {}
  for _, name in ipairs(client:call("KEYS", "*")) do
    local value, writes = unpack(client:call("HMGET", name, "value", "writes"))
    totals[name] = { value = tonumber(value), writes = tonumber(writes) or 0 }
  end
  return totals
end

return store
