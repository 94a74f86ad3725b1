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

  it("finds nothing wrong with a safe server, and leaves no trace", function()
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
      replicas = "ok",
      rights = "ok",
      wake_ups = "ok",
      clock = "ok",
    }, severities)
    assert.equal(0, redis:call("DBSIZE"))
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

  it("counts replicas", function()
    local primary = support.start_redis { args = { "--repl-diskless-sync-delay", "0" } }
    support.start_redis { args = { "--replicaof", "127.0.0.1", primary.port } }
    support.wait_until(function()
      return tostring(primary:info "slave0"):find "online"
    end, "the replica")
    assert.equal("1 online", examine(primary).replicas.summary)
  end)
end)
