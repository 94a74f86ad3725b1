local support = require "support"
local cli = require "support.cli"
local deployments = require "support.deployments"
local engines = require "support.engines"
local operator = require "support.operator"

local LEASE_MS = 4000
local POLICY = "command_timeout = 900, lease = " .. LEASE_MS

describe("a lone server's replica", function()
  local primary, address, engine

  before_each(function()
    primary = deployments.start_primary()
    address = support.start_proxy(primary)
    engine = nil
  end)

  local attempt_count = 0
  local function try()
    attempt_count = attempt_count + 1
    local lock, _, detail = engine:try("attempt" .. attempt_count)
    return lock and lock:release(), detail
  end

  local function await_grant()
    support.wait_until(try, "a grant", 10000)
  end

  local function await_refusal(pattern)
    support.wait_until(function()
      local is_granted, detail = try()
      return not is_granted and detail:find(pattern), detail
    end, "a refusal", 10000)
  end

  local function assert_no_grant(duration_ms)
    support.throughout(duration_ms, function()
      assert.is_nil((try()))
      return true
    end)
  end

  -- Returns once every client has had a ping answered since the call.
  local function await_pings(server)
    local commands, counts = server:monitor(), {}
    support.wait_until(function()
      for _, command in ipairs(commands()) do
        local client = command[2] == "replication" and command.line:match "%[%d+ (127%S+)%]"
        counts[client or ""] = (counts[client or ""] or 0) + 1
      end
      local clients = server:call("CLIENT", "LIST")
      for client in clients:gmatch " addr=(%S+)[^\n]* name=leasedog%-%d+ " do
        if (counts[client] or 0) < 2 then
          return false, clients
        end
      end
      return clients:find "name=leasedog"
    end, "pings")
  end

  -- Starts a job and an engine's hold. Returns a check that both outlast a lease on `server`.
  local function start_work()
    local policy = support.temp_dir() .. "/policy.lua"
    support.write_file(policy, "return { " .. POLICY .. " }")
    local job = cli.hold(address, { "--policy", policy, "job" })
    engine = engines.connect(address, POLICY)
    local lock = engines.hold(engine, "door")
    return function(server)
      support.throughout(LEASE_MS, function()
        assert(lock:is_held(), "the engine lost its lock")
        assert(job:is_running(), job:stderr())
        return true
      end)
      assert.equal(2, server:call("EXISTS", "job", "door"))
      await_grant()
      job:close_stdin()
      assert.equal(0, job:wait().status)
    end
  end

  local function promote(replica)
    replica:call("REPLICAOF", "NO", "ONE")
    deployments.await_replicas(primary, 0)
  end

  it("may take over behind the address, and the old node may go", function()
    local assert_work_goes_on = start_work()
    local replica = deployments.add_replica(primary)
    await_pings(primary)
    promote(replica)
    address:retarget(replica)
    primary:stop()
    assert_work_goes_on(replica)
  end)

  it("may swap roles with the primary, which is removed later", function()
    local assert_work_goes_on = start_work()
    local replica = deployments.add_replica(primary)
    replica:call("CONFIG", "SET", "repl-ping-replica-period", 1)
    primary:call "FAILOVER"
    support.wait_until(function()
      return replica:info "role" == "master"
    end, "the failover")
    address:retarget(replica)
    address:cut()
    deployments.await_replicas(replica, 1)
    await_pings(replica)
    primary:stop()
    assert_work_goes_on(replica)
  end)

  it("is followed when it takes over and the old connections stay open", function()
    local replica = deployments.add_replica(primary)
    local assert_work_goes_on = start_work()
    address:retarget(replica)
    promote(replica)
    assert_work_goes_on(replica)
    assert.equal(0, primary:call("EXISTS", "attempt" .. attempt_count))
  end)

  it("may crash, and must confirm again once it is back", function()
    local replica = deployments.add_replica(primary)
    local assert_work_goes_on = start_work()
    replica:stop()
    assert_work_goes_on(primary)
    replica:restart()
    deployments.await_replicas(primary, 1)
    replica:pause()
    await_refusal "no replica .* min_replicas=0"
  end)

  it("stops the primary that it has replaced, and for a lease after its own end", function()
    local replica = deployments.add_replica(primary)
    engine = engines.connect(address, POLICY)
    promote(replica)
    await_refusal(replica.port .. " has left but still runs.*min_replicas=0")
    assert_no_grant(3500)
    assert.is_true(primary:info "connected_clients" <= 5) -- the redials leave nothing open
    replica:stop()
    await_refusal "may have granted"
    assert_no_grant(1000)
    await_grant()
  end)

  it("is remembered if the address leads back to the replaced primary", function()
    local replica = deployments.add_replica(primary)
    engine = engines.connect(address, POLICY)
    promote(replica)
    address:retarget(replica)
    await_grant()
    address:retarget(primary)
    address:cut()
    await_refusal "whose address is unknown"
    assert_no_grant(1500)
  end)

  it("is not down while another that has left still runs", function()
    local crashed, promoted = deployments.add_replica(primary), deployments.add_replica(primary)
    engine = engines.connect(address, POLICY)
    await_pings(primary)
    crashed:stop()
    promote(promoted)
    await_refusal(promoted.port .. " has left but still runs")
    assert_no_grant(1500)
  end)

  it("is down only for as long as its address refuses connections", function()
    local replica = deployments.add_replica(primary)
    engine = engines.connect(address, POLICY)
    await_pings(primary)
    replica:stop()
    await_grant()
    support.start_redis { port = replica.port }
    await_refusal "has left but still runs"
  end)

  describe("whose address has never answered", function()
    local replica, closed

    before_each(function()
      closed = support.start_redis()
      closed:stop()
      replica =
        deployments.add_replica(primary, { args = { "--replica-announce-port", closed.port } })
    end)

    it("is never down, and doctor says so before and after", function()
      assert.matches(
        "warning +replicas [^\n]*" .. closed.port .. " has never answered[^\n]*\n[^\n]*address_map",
        operator.run(primary, "doctor").stdout
      )
      engine = engines.connect(address, POLICY)
      replica:stop()
      await_refusal(closed.port .. " has never answered.*restart this client.*min_replicas=0")
      assert_no_grant(1500)
      local found = {}
      for _, finding in ipairs(assert(engine:diagnose())) do
        found[finding.check] = finding
      end
      assert.equal("problem", found.replicas.severity)
      assert.matches("has never answered", found.replicas.summary)
      assert.matches("min_replicas=0", found.replicas.advice)
      local report = operator.run(primary, "doctor").stdout
      assert.matches("warning +replicas +none is connected, but", report)
    end)

    it("is found through address_map", function()
      local map = ("?address_map=127.0.0.1:%d=127.0.0.1:%d"):format(closed.port, replica.port)
      engine = engines.connect({ url = address.url .. map }, POLICY)
      await_pings(primary)
      replica:stop()
      await_grant()
    end)
  end)

  for probe, rule in pairs { INFO = "+info", ROLE = "-info" } do
    local function connect()
      primary:call("ACL", "SETUSER", "ann", "on", ">ann", "~*", "&*", "+@all", rule)
      engine = engines.connect({ url = address.url .. "?username=ann&password=ann" }, POLICY)
    end

    it("is not a client that only reads the stream, by " .. probe, function()
      support.spawn { "redis-cli", "-s", primary.socket, "--replica" }
      support.wait_until(function()
        return primary:call("INFO", "replication"):find "state=online"
      end, "the reader")
      connect()
      assert(try())
      assert.equal(0, primary:calls "wait")
      assert.matches("ok +replicas +none is connected", operator.run(primary, "doctor").stdout)
    end)

    it("is sent nothing but a connect, when found by " .. probe, function()
      local replica = deployments.add_replica(primary)
      local connection_count = replica:info "total_connections_received"
      connect()
      support.wait_until(function()
        return replica:info "total_connections_received" > connection_count
      end, "a connect")
      assert.equal(0, replica:calls "auth" + replica:calls "hello")
      replica:stop()
      await_grant()
    end)
  end
end)

describe("an engine that has lost its server", function()
  local redis, proxy, engine

  before_each(function()
    redis = support.start_redis()
    proxy = support.start_proxy(redis)
    engine = engines.connect(proxy, 'backoff = "1h", lease = "1h", command_timeout = "1h"')
  end)

  for fault, meaning in pairs { refuse = "are refused", black_hole = "get no answer" } do
    it("keeps dialing while it holds a lock, if its attempts " .. meaning, function()
      local _, events = engines.hold(engine, "door")
      proxy[fault](proxy)
      proxy:cut()
      local connection_count = proxy:connections()
      support.wait_until(function()
        return proxy:connections() >= connection_count + (fault == "refuse" and 10 or 4)
      end, "further attempts", 8000)
      proxy:heal()
      engines.await_event(engine, events, "recovered")
    end)
  end
end)
