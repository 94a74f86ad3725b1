local operator = require "support.operator"
local support = require "support"

describe("doctor", function()
  local function examine(server)
    local findings = {}
    for _, finding in ipairs(operator.json(server, "doctor")) do
      findings[finding.check] = finding
      assert(finding.severity == "ok" or #finding.advice > 0, finding.check .. " lacks advice")
    end
    return findings
  end

  it("finds nothing wrong with a safe server, and leaves no lock behind", function()
    local redis =
      support.start_redis { args = { "--appendonly", "yes", "--appendfsync", "always" } }
    local severities = {}
    for check, finding in pairs(examine(redis)) do
      severities[check] = finding.severity
    end
    assert.same({
      round_trip = severities.round_trip, -- a loaded machine may earn a warning
      version = "ok",
      eviction = "ok",
      persistence = "ok",
      recovery = "ok",
      replicas = "ok",
      rights = "ok",
      locking = "ok",
      wake_ups = "ok",
      fleet = "ok",
      clock = "ok",
    }, severities)
    local left = redis:call("KEYS", "*")
    table.sort(left)
    assert.same({ "leasedog:tokens", "leasedog:tokens:era" }, left)
  end)

  it(
    "fails for an eviction policy that can drop locks, and only warns of no persistence",
    function()
      local redis = support.start_redis()
      assert.equal("warning", examine(redis).persistence.severity)
      assert.equal(0, operator.run(redis, "doctor").status)
      redis:call("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
      local result = operator.run(redis, "doctor")
      assert.equal(1, result.status)
      assert.matches(
        "problem +eviction +maxmemory%-policy volatile%-lru[^\n]*\n +Set `maxmemory",
        result.stdout
      )
    end
  )

  it("names missing rights, and whose clock the tokens rest on", function()
    local redis = support.start_redis()
    redis:call("ACL", "SETUSER", "default", "-pexpire", "-time", "-info", "-publish")
    local findings = examine(redis)
    assert.equal("problem", findings.rights.severity)
    assert.matches("+pexpire", findings.rights.summary, 1, true)
    assert.matches("clients' clocks", findings.clock.summary)
    assert.matches("refuses INFO", findings.eviction.summary)
    assert.matches("did not arrive", findings.wake_ups.summary)
  end)

  it("notices that subscribing is forbidden", function()
    local redis = support.start_redis()
    redis:call("ACL", "SETUSER", "default", "resetchannels")
    assert.matches("subscribing failed", examine(redis).wake_ups.summary)
  end)

  it("notices tokens that are ahead of the clock", function()
    local redis = support.start_redis()
    redis:call("SET", "leasedog:tokens", ("%.0f"):format((os.time() + 3600) * 1e6))
    assert.matches("ahead of Redis's clock", examine(redis).clock.summary)
  end)

  it("weighs the round trip against the lease", function()
    local proxy = support.start_proxy(support.start_redis())
    proxy:delay(30)
    local policy = support.temp_file("short.lua", 'return { lease = "200ms" }')
    assert.equal("warning", examine(proxy).round_trip.severity)
    assert.matches("problem +round trip", operator.run(proxy, "doctor", "--policy", policy).stdout)
  end)

  local function assert_cannot(step, cause, redis)
    local finding = examine(redis).locking
    assert.equal("problem", finding.severity)
    assert.matches("could not " .. step .. " .*" .. cause, finding.summary)
    assert.equal(1, operator.run(redis, "doctor").status)
  end

  it("fails where writes are refused #redis7", function()
    local lonely = support.start_redis { args = { "--min-replicas-to-write", "1" } }
    assert_cannot("take", "NOREPLICAS", lonely)
    assert_cannot("take", "OOM", support.start_redis { args = { "--maxmemory", "1" } })
  end)

  it("fails where a grant cannot be confirmed by a replica #redis7", function()
    local primary = support.start_redis {
      args = { "--repl-diskless-sync-delay", "0", "--rename-command", "WAIT", "" },
    }
    assert.matches("unknown .*WAIT", examine(primary).rights.summary)
    support.start_redis { args = { "--replicaof", "127.0.0.1", primary.port } }
    support.wait_until(function()
      return tostring(primary:info "slave0"):find "online"
    end, "the replica")
    assert_cannot("take", "WAIT", primary)
  end)

  it("renews its test lock, and releases it", function()
    local redis = support.start_redis()
    local engine = operator.connect(redis)
    assert(engine:diagnose())
    local stats = engine:stats()
    assert.same({ 1, 1, 1 }, { stats.grants_total, stats.renewals_total, stats.releases_total })
    redis:call("ACL", "SETUSER", "default", "-hdel")
    assert_cannot("%a+", "HDEL", redis)
  end)

  it("answers once if the engine closes at any point of it", function()
    local redis = support.start_redis()
    local event_count = 0
    repeat
      local engine, answers = operator.connect(redis), {}
      engine:diagnose(function(findings, outcome)
        answers[#answers + 1] = findings and "ok" or outcome
      end)
      for _ = 1, event_count do
        assert(answers[1] or engine._loop.handle:await_events(10000))
        engine:dispatch(1)
      end
      engine:close()
      event_count = event_count + 1
      local is_complete = answers[1] == "ok"
      assert.same({ is_complete and "ok" or "closed" }, answers)
    until is_complete
    assert.is_true(event_count > 5)
  end)

  it("says unknown of what it could not read", function()
    local redis = support.start_redis {
      args = { "--appendonly", "yes", "--appendfsync", "always", "--rename-command", "CONFIG", "" },
    }
    assert.matches("^unknown", examine(redis).persistence.summary)
    redis:call("ACL", "SETUSER", "default", "resetkeys", "~leasedog:tokens", "~jobs:*")
    assert.matches("^unknown", examine(redis).locking.summary)
    redis:call("ACL", "SETUSER", "default", "resetkeys", "~jobs:*")
    local findings = examine(redis)
    assert.matches("^unknown", findings.clock.summary)
    assert.matches("^unknown", findings.wake_ups.summary)
  end)

  it("counts replicas", function()
    local primary = support.start_redis { args = { "--repl-diskless-sync-delay", "0" } }
    support.start_redis { args = { "--replicaof", "127.0.0.1", primary.port } }
    support.wait_until(function()
      return tostring(primary:info "slave0"):find "online"
    end, "the replica")
    assert.equal("1 online", examine(primary).replicas.summary)
  end)
end)
