local leasedog = require "leasedog"
local support = require "support"
local deployments = require "support.deployments"
local engines = require "support.engines"

local function address_of(server)
  return "127.0.0.1:" .. server.port
end

local function announce(node, port)
  node:call("CONFIG", "SET", "cluster-announce-port", port)
end

-- Makes each node announce its port of `ports`, and waits until all of them know.
local function announce_all(cluster, ports)
  for i, node in ipairs(cluster.servers) do
    announce(node, ports[i])
  end
  for _, node in ipairs(cluster.servers) do
    for _, port in ipairs(ports) do
      support.wait_until(function()
        return node:call("CLUSTER", "NODES"):find(":" .. port .. "@")
      end, "the new ports to spread")
    end
  end
end

-- One engine tries the name, and the other is woken by a message when it is released.
local function pass_a_lock(url, name, owner)
  local lock, _, detail = engines.connect({ url = url }):try(name, { lease = "1h" })
  assert(lock, detail)
  assert.equal(1, owner:call("EXISTS", name))
  local waiter = engines.start_waiting(engines.connect({ url = url }, engines.NO_POLLING), name)
  support.wait_until(function()
    return table.concat(owner:channels(), " "):find("{" .. name .. "}", 1, true)
  end, "the waiter to subscribe")
  assert(lock:release())
  assert(assert(waiter.answer()):release { wait = true })
end

local function silent_port()
  local proxy = support.start_proxy(support.start_redis())
  proxy:black_hole()
  return proxy.port
end

describe("a cluster behind port forwards", function()
  it("of one node is used at the URL's address, whatever listens at the announced one", function()
    local node = deployments.start_cluster({ primary_count = 1 }).servers[1]
    local stranger = support.start_redis()
    for _, port in ipairs { support.free_port(), stranger.port } do
      announce(node, port)
      pass_a_lock(node.url, "door", node)
    end
    assert.equal(0, stranger:calls "eval")
  end)

  it("of one shard is used there if the announced address is shut, silent or another's", function()
    local cluster = deployments.start_cluster { primary_count = 1, has_replicas = true }
    local primary = cluster.servers[1]
    local stranger = deployments.start_cluster({ primary_count = 1, no_era = true }).servers[1]
    cluster.servers[2]:call("CONFIG", "SET", "cluster-replica-no-failover", "yes")
    cluster.servers[2]:pause() -- or it would follow the announcement
    for _, port in ipairs { support.free_port(), silent_port(), stranger.port } do
      announce(primary, port)
      pass_a_lock(primary.url .. "?min_replicas=0", "door", primary)
    end
    assert.equal(0, stranger:call "DBSIZE")
  end)

  it("of several shards is reached by a host for each, or by address_map", function()
    local cluster = deployments.start_cluster()
    local names, ports, hosts, pairs_of = {}, {}, {}, {}
    for i, node in ipairs(cluster.servers) do
      names[i], hosts[i] = cluster:name_on(node, "door"), address_of(node)
      ports[i] = i == 2 and silent_port() or support.free_port()
      pairs_of[i] = ("127.0.0.1:%d=%s"):format(ports[i], hosts[i])
    end
    announce_all(cluster, ports)
    for i, node in ipairs(cluster.servers) do
      pass_a_lock("redis://" .. table.concat(hosts, ","), names[i], node)
      pass_a_lock(cluster.url .. "?address_map=" .. table.concat(pairs_of, ","), names[i], node)
    end
    local _, outcome, detail = engines.connect(cluster):try(names[3])
    assert.equal("unavailable", outcome)
    assert.matches(ports[3] .. ".*the cluster gives this address.*address_map", detail)
  end)

  it("is not what a balancer in front of reachable nodes is taken for", function()
    local cluster = deployments.start_cluster()
    local balancer, first = support.start_proxy(cluster.servers[1]), cluster.servers[1]
    local engine = engines.connect(balancer)
    balancer:retarget(cluster.servers[2])
    local _, events = engines.hold(engine, cluster:name_on(first, "door"))
    balancer:cut()
    assert(engine:try(cluster:name_on(first, "gate")))
    engine:dispatch()
    assert.same({}, events)
  end)
end)

describe("a Sentinel service behind port forwards", function()
  local function start_sentinel(port)
    local config = ("sentinel monitor locks 127.0.0.1 %d 1\n"):format(port)
    local sentinel = support.start_redis { config = config, args = { "--sentinel" } }
    return sentinel, "redis+sentinel://" .. address_of(sentinel) .. "/locks"
  end

  it("is reached by address_map, which the failure without it names", function()
    local redis, inner_port = support.start_redis(), support.free_port()
    local _, url = start_sentinel(inner_port)
    local _, _, detail = leasedog.connect { url = url }
    assert.matches(inner_port .. ".*the sentinels give this address.*address_map", detail)
    local map = ("?address_map=127.0.0.1:%d=%s"):format(inner_port, address_of(redis))
    pass_a_lock(url .. map, "door", redis)
  end)

  it("is not mistaken for another server that has the announced address here", function()
    local stranger, redis = support.start_redis(), support.start_redis()
    support.wait_until(function()
      return stranger:info "uptime_in_seconds" >= 2
    end, "the stranger to be older than the sentinel's news")
    local forward = support.start_proxy(redis)
    local sentinel, url = start_sentinel(forward.port)
    support.wait_until(function()
      return table.concat(sentinel:call("SENTINEL", "MASTER", "locks")):find(redis:info "run_id")
    end, "the sentinel to know its primary")
    forward:retarget(stranger) -- The sentinel keeps the connection that it has.
    local _, outcome, detail = leasedog.connect { url = url }
    assert.equal("unavailable", outcome)
    assert.matches("another server answers there", detail)
  end)
end)
