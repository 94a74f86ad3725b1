-- The faults of a Sentinel service and of a cluster. Each ends with the deployment whole again.
local support = require "support"
local random = require "faults.random"

-- `inject(group, world)` may return what undoes it.
local function fault(name, inject)
  local function start(world)
    local group = world.deployment.group
    local undo = inject(group, world)
    return function()
      if undo then
        undo()
      end
      group:await_health()
    end
  end
  return { name = name, start = start, is_on_redis = true }
end

local function pause(server)
  server:pause()
  return function()
    server:resume()
  end
end

local function await_promotion(replica)
  support.wait_until(function()
    return replica:info "role" == "master"
  end, "a replica's promotion", 40000)
end

-- A key of the workers' that exists at this moment, or else any name.
local function any_key(cluster)
  local keys = {}
  for _, primary in ipairs(cluster:primaries()) do
    for _, key in ipairs(primary:lock_keys()) do
      table.insert(keys, key)
    end
  end
  return #keys > 0 and random.pick(keys) or "no key"
end

local sentinel = {
  fault("SIGSTOP of a sentinel", function(service)
    return pause(random.pick(service.sentinels))
  end),
  fault("SIGSTOP of the replica", function(service)
    return pause(service:replicas()[1])
  end),
  fault("SENTINEL FAILOVER", function(service)
    service:fail_over(service.sentinels[1])
  end),
  fault("SIGKILL of the primary, and a failover", function(service)
    local former = service:primary()
    former:stop()
    return function()
      service:await_successor(former)
      former:restart()
    end
  end),
}

local cluster = {
  fault("SIGSTOP of a replica", function(group)
    return pause(group:replica_of(group:owner_of(any_key(group))))
  end),
  fault("CLUSTER FAILOVER", function(group)
    local replica = group:replica_of(group:owner_of(any_key(group)))
    replica:call("CLUSTER", "FAILOVER")
    return function()
      await_promotion(replica)
    end
  end),
  fault("SIGKILL of a primary, and a failover", function(group)
    local former = group:owner_of(any_key(group))
    local replica = group:replica_of(former)
    former:stop()
    return function()
      await_promotion(replica)
      former:restart()
    end
  end),
  fault("a slot migrates", function(group)
    local key = any_key(group)
    local migration = group:begin_migration(key)
    migration.move_keys { key }
    return migration.finish
  end),
}

return { sentinel = sentinel, cluster = cluster, await_promotion = await_promotion }
