local support = require "support"
local deployments = require "support.deployments"
local engines = require "support.engines"

local outcome = engines.outcome

local function connect(target)
  return engines.connect(target, nil, { log = false })
end

-- The rival is refused throughout, and at last by the holder.
local function assert_kept(holder, rival, name, lock, events)
  support.wait_until(function()
    local result = outcome(rival:try(name))
    assert.not_equal("ok", result)
    holder:dispatch(math.huge)
    return result == "busy" and events[#events] == "recovered restored", table.concat(events, ", ")
  end, "the recovery", 30000)
  assert.is_true(lock:is_held())
  local token = lock:token()
  assert.equal("ok", outcome(lock:release { wait = true }))
  assert.is_true(assert(rival:acquire(name, { wait = "9s" })):token() > token)
end

describe("a recovery", function()
  it("keeps a lock that Sentinel's new primary lacks", function()
    local service = deployments.start_sentinel()
    local url = { url = service.url .. "?min_replicas=0" }
    local holder, rival, former = connect(url), connect(url), service:primary()
    deployments.shut_out(former, "peer")
    local lock, events = engines.hold(holder, "door")
    assert.equal(0, service:replicas()[1]:call("EXISTS", "door"))
    former:stop()
    service:await_successor(former)
    assert_kept(holder, rival, "door", lock, events)
  end)

  it("concerns only the cluster's primary that has restarted", function()
    local cluster = deployments.start_cluster()
    local holder, rival = connect(cluster), connect(cluster)
    local forgetful, other = unpack(cluster:primaries(), 2)
    local name, other_name = cluster:name_on(forgetful, "door"), cluster:name_on(other, "door")
    local lock, events = engines.hold(holder, name)
    local _, other_events = engines.hold(holder, other_name)
    forgetful:restart()
    assert(rival:try(cluster:name_on(other, "window")))
    assert_kept(holder, rival, name, lock, events)
    assert.same({}, other_events)
  end)

  it("lets a holder's tries sit out each gate of a new cluster", function()
    local cluster = deployments.start_cluster { no_era = true }
    local engine = connect(cluster)
    for _, primary in ipairs(cluster:primaries()) do
      assert(engine:try(cluster:name_on(primary, "door")))
    end
  end)

  it("does not wait for a holder that closed just after a cluster's failover", function()
    local cluster = deployments.start_cluster { has_replicas = true }
    local former = cluster:owner_of "door"
    local successor = cluster:replica_of(former)
    local holder = engines.connect(cluster, "lease = '4m'", { log = false })
    engines.hold(holder, "door")
    support.wait_until(function()
      return #successor:call("KEYS", "*:roster") == 1
    end, "the roster to be copied")
    successor:call("CLUSTER", "FAILOVER")
    support.wait_until(function()
      return former:info "role" == "slave" and former:info "master_link_status" == "up"
    end, "the failover")
    holder:close()
    assert(connect(cluster):acquire("door", { wait = "10s" }))
  end)

  it("keeps a lock that a cluster's promoted replica lacks", function()
    local cluster = deployments.start_cluster { has_replicas = true }
    local url = { url = cluster.url .. "?min_replicas=0" }
    local holder, rival, former = connect(url), connect(url), cluster:primaries()[2]
    local name, replica = cluster:name_on(former, "door"), cluster:replica_of(former)
    support.wait_until(function()
      return replica:info "master_link_status" == "up"
    end, "the replica")
    deployments.shut_out(former, "peer")
    local lock, events = engines.hold(holder, name)
    former:stop()
    assert_kept(holder, rival, name, lock, events)
  end)
end)
