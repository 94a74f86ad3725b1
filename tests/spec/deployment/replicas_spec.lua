local support = require "support"
local deployments = require "support.deployments"
local engines = require "support.engines"

local outcome = engines.outcome
local QUICK = "command_timeout = 900, backoff = 20"

describe("a primary with a replica", function()
  local primary, replica

  before_each(function()
    primary = deployments.start_primary()
    replica = deployments.add_replica(primary)
  end)

  local function connect(query, policy)
    return engines.connect({ url = primary.url .. query }, policy or QUICK)
  end

  local function await_refusal(engine)
    local count = 0
    return support.wait_until(function()
      count = count + 1
      local _, refusal, detail = engine:try("attempt" .. count)
      return refusal and detail:find "min_replicas" and detail, detail
    end, "a refusal")
  end

  it("hands over only grants that the replica has, at one WAIT for many", function()
    engines.hold_many(engines.connect(primary), "door", 5000)
    assert.equal(5001, replica:key_count())
    assert.is_true(primary:calls "wait" > 0 and primary:calls "wait" < 500)
  end)

  it("undoes a grant that no replica confirms, and grants once one does", function()
    local engine = connect ""
    replica:pause()
    assert.matches("no replica .* min_replicas=0", await_refusal(engine))
    engines.await_free(primary, "attempt1")
    replica:resume()
    assert(engine:acquire("attempt1", { wait = "20s" }):release { wait = true })
  end)

  it("does not move a deadline on an unconfirmed renewal", function()
    local engine = connect("", "lease = 1500")
    local _, events = engines.hold(engine, "door")
    replica:pause()
    engines.await_event(engine, events, "lost unreachable")
  end)

  it("confirms a resend on the connection that sent it", function()
    local proxy = support.start_proxy(primary)
    local engine = engines.connect(proxy, QUICK)
    engines.warm_up(engine)
    replica:pause()
    proxy:refuse()
    proxy:on_request { match = "door", cut = "replies" }
    local waiter = engines.start_waiting(engine, "door", { wait = 2500, lease = "1m" })
    support.wait_until(function()
      return primary:call("PEXPIRE", "door", 600000) == 1 -- so that the resend has nothing to add
    end, "the first attempt")
    proxy:heal()
    assert.equal("unavailable", outcome(waiter.answer()))
  end)

  it("lets releases and renewals reach Redis while a WAIT is blocked", function()
    local engine = connect("", 'command_timeout = "1m", lease = "1m", renew_ratio = 0.05')
    local released = assert(engine:acquire "released")
    assert(engine:acquire "renewed")
    replica:pause()
    local blocked = engines.start_waiting(engine, "blocked")
    support.wait_until(function()
      return primary:info "blocked_clients" == 1
    end, "a WAIT")
    local wait_count = primary:calls "wait"
    assert(released:release { wait = true })
    engines.await_renewals(primary, "renewed", 1)
    assert.equal(wait_count, primary:calls "wait")
    replica:resume()
    assert(blocked.answer())
  end)

  it("still needs one after it shows none, until min_replicas is 0", function()
    local engine = connect ""
    replica:call("REPLICAOF", "NO", "ONE")
    deployments.await_replicas(primary, 0)
    primary:call("CLIENT", "KILL", "TYPE", "normal")
    await_refusal(engine)
    assert(connect("?min_replicas=0"):try "door")
  end)

  it("takes min_replicas as a strict number", function()
    local engine = connect "?min_replicas=2"
    assert.matches("1 of the replicas .* min_replicas is 2", await_refusal(engine))
    deployments.add_replica(primary)
    assert(engine:acquire("door", { wait = "20s" }))
  end)

  it("is noticed without INFO", function()
    primary:call("ACL", "SETUSER", "ann", "on", ">ann", "~*", "&*", "+@all", "-info")
    local engine = connect "?username=ann&password=ann"
    replica:pause()
    await_refusal(engine)
  end)

  it("names WAIT if it is forbidden, and does not go on without it", function()
    primary:call("ACL", "SETUSER", "ann", "on", ">ann", "~*", "&*", "+@all", "-wait")
    local _, refusal, detail = connect("?username=ann&password=ann"):acquire "door"
    assert.equal("denied", refusal)
    assert.matches("needs WAIT.*min_replicas=0", detail)
    engines.await_free(primary, "door")
    assert.error_matches(function()
      connect "?username=ann&password=ann&min_replicas=1"
    end, "denied: .*min_replicas=1 needs WAIT")
  end)
end)

describe("a primary without a replica", function()
  it("sends no WAIT until one comes online", function()
    local primary = deployments.start_primary()
    local engine = engines.connect(primary)
    assert(engine:try("door"):release { wait = true })
    assert.equal(0, primary:calls "wait")
    deployments.add_replica(primary)
    support.wait_until(function()
      assert(engine:acquire("door"):release { wait = true })
      return primary:calls "wait" > 0
    end, "a confirmed grant")
  end)
end)

describe("a replica that is hard to see", function()
  it("must confirm if it is synchronizing when the engine connects, unlike a backup", function()
    local primary = support.start_redis { args = { "--repl-diskless-sync-delay", 3600 } }
    local function await_attached(count)
      support.wait_until(function()
        return primary:info "connected_slaves" == count
      end, "a synchronization to begin")
    end
    support.spawn { "redis-cli", "-s", primary.socket, "--rdb", support.temp_dir() .. "/backup" }
    await_attached(1)
    assert(engines.connect(primary, QUICK):try "backed up")
    support.start_redis { args = { "--replicaof", primary.host, primary.port } }
    await_attached(2)
    assert.equal("unavailable", outcome(engines.connect(primary, QUICK):try "door"))
  end)
end)
