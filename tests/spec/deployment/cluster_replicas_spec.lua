local deployments = require "support.deployments"
local engines = require "support.engines"

local QUICK = "command_timeout = 900, backoff = 20"

describe("a cluster with replicas", function()
  local cluster

  setup(function()
    cluster = deployments.start_cluster { has_replicas = true }
  end)

  it("is reached through a replica, and keeps locks through CLUSTER FAILOVER", function()
    local former = cluster:owner_of "door1"
    local successor = cluster:replica_of(former)
    local engine = engines.connect(successor, "lease = 20000, renew_ratio = 0.05")
    local locks = engines.hold_many(engine, "door", 3000)
    successor:call("CLUSTER", "FAILOVER")
    engines.await_calls(successor, "hexists", 900)
    for _, lock in ipairs(locks) do
      assert(lock:is_held() and lock:release())
    end
    engines.await_free(successor, "door1")
    cluster:await_health()
  end)

  it("grants nothing while a replica is cut off but alive, and goes on once it is down", function()
    local primary = cluster:owner_of "gate"
    local engine, replica = engines.connect(cluster, QUICK), cluster:replica_of(primary)
    deployments.shut_out(primary, "peer")
    local _, refusal, detail = engine:acquire("gate", { wait = 2500 })
    assert.equal("unavailable", refusal)
    assert.matches("majority of the cluster's primaries", detail)
    replica:stop()
    assert(engine:acquire("gate", { wait = "30s" }))
  end)
end)
