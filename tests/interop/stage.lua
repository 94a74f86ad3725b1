-- Runs a suite for each Redisson version, on one server and on a cluster.
local deployments = require "support.deployments"
local engines = require "support.engines"
local java = require "interop.java"
local support = require "support"

local stage = {}

local Stage = {}
Stage.__index = Stage

local WAKE_LIMIT_MS, WAKE_ATTEMPTS = 1000, 5

local TOPOLOGIES = {
  { name = "single", start = support.start_redis },
  { name = "cluster", start = deployments.start_cluster },
}

-- `busted` has describe, setup and before_each. `suite` gets a table with `redis`, `java` and
-- `engine`, which are filled in by the time that its tests run.
function stage.each(busted, title, suite)
  for version in os.getenv("REDISSON_VERSIONS"):gmatch "%S+" do
    for _, topology in ipairs(TOPOLOGIES) do
      busted.describe(("%s (Redisson %s, %s)"):format(title, version, topology.name), function()
        local self = setmetatable({ name_count = 0 }, Stage)
        busted.setup(function()
          self.redis = topology.start()
          self.java = java.start(version, topology.name, self.redis.url)
        end)
        busted.before_each(function()
          self.engine = engines.connect(self.redis, engines.NO_POLLING)
        end)
        suite(self)
      end)
    end
  end
end

-- A name that no test has used; for a group, three, which a cluster keeps in different slots.
function Stage:new_name(kind)
  self.name_count = self.name_count + 1
  local name = kind .. self.name_count
  return kind == "group" and { name .. "c", name .. "a", name .. "b" } or name
end

function stage.options(kind, options)
  options = options or {}
  options.kind, options.permits = kind ~= "group" and kind or nil, kind == "permit" and 1 or nil
  return options
end

-- Returns once someone listens for a name's release and has had time to make its last attempt.
function Stage:await_sleeper(name)
  name = type(name) == "table" and name[1]:sub(1, -2) or name .. "}"
  support.wait_until(function()
    for _, server in ipairs(self.redis.servers or { self.redis }) do
      if table.concat(server:channels(), " "):find("{" .. name, 1, true) then
        return true
      end
    end
  end, "a waiter for " .. name)
  support.sleep(60)
end

-- `wait_once` returns how long a whole wait took. Leases last half a minute and no waiter polls
-- within a second, so only a message can end one sooner. A busy machine gets several attempts.
function stage.assert_woken_by_message(wait_once)
  local waits_ms = {}
  for attempt = 1, WAKE_ATTEMPTS do
    waits_ms[attempt] = wait_once()
    if waits_ms[attempt] < WAKE_LIMIT_MS then
      return
    end
  end
  error("no message woke the waiter; the waits took, in ms: " .. table.concat(waits_ms, ", "))
end

return stage
