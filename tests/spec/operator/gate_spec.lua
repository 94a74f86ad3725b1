local engines = require "support.engines"
local operator = require "support.operator"
local support = require "support"
local terminal = require "support.terminal"

local function findings_of(server)
  local findings = {}
  for _, finding in ipairs(operator.json(server, "doctor")) do
    findings[finding.check] = finding
  end
  return findings
end

local function with(server, query)
  return { url = server.url .. "?" .. query }
end

describe("a recovery that waits for a missing holder", function()
  local MISSING = "pid %d+ on %S+"
  local redis, proxy, holder, events, witness

  before_each(function()
    redis = support.start_redis()
    proxy = support.start_proxy(redis)
    holder = engines.connect(proxy, "lease = '2m', command_timeout = 300", { log = false })
    events = select(2, engines.hold(holder, "door"))
    support.wait_until(function()
      return redis:call("EXISTS", "leasedog:tokens:era:roster") == 1
    end, "the holder to join the roster")
    witness = operator.connect(redis, { log = false })
    assert.equal("open", witness:inspect_gates()[1].state)
    proxy:black_hole()
    redis:call "FLUSHALL"
    support.wait_until(function()
      return witness:inspect_gates()[1].missing_count == 1
    end, "the holder to be missed")
  end)

  it("shows in gate, status and top, and no name is called free", function()
    local gate = operator.json(redis, "gate")[1]
    assert.equal("127.0.0.1:" .. redis.port, gate.address)
    assert.same({ "recovering", 1 }, { gate.state, gate.missing_count })
    assert.is_true(gate.opens_in_ms > 60000 and gate.opens_in_ms <= 120000)
    local shown = operator.run(redis, "gate").stdout
    assert.matches("shut %(recovering%).*missing +" .. MISSING .. "\n +opens in +%dm", shown)
    local shut = "shut for up to %dm%d+s; missing: " .. MISSING
    shown = operator.run(redis, "status", "door").stdout
    assert.matches("^door: recovering .*\n  gate +" .. shut, shown)
    local status = operator.json(redis, "status", "door")
    assert.same({ "recovering", gate.missing }, { status.state, status.gate.missing })
    assert.equal("recovering", operator.connect(redis, { log = false }):inspect("door").state)
    assert.matches("\nthe gate is " .. shut, operator.run(redis, "top").stdout)
    assert.equal(gate.missing, operator.json(redis, "top").gates[1].missing)
    assert.matches("may yet put it back", operator.run(redis, "unlock", "--force", "door").stderr)
  end)

  it("shows in the live top until it is over", function()
    local top = terminal.open { support.paths.leasedog, "top", "--url", redis.url }
    top:expect("\nthe gate is shut for up to [^\n]*" .. MISSING)
    proxy:heal()
    top:expect "^1 lock[^\n]*\n\nNAME"
    top:press "q"
  end)

  it("is a problem to the doctor, which does not blame its test lock", function()
    local findings = findings_of(redis)
    assert.equal("problem", findings.recovery.severity)
    assert.matches("gate is shut.*up to %dm.*" .. MISSING, findings.recovery.summary)
    assert.matches("gate --open --force", findings.recovery.advice, 1, true)
    assert.matches("^unknown.*gate is shut", findings.locking.summary)
  end)

  it("sends the user of run to the gate, and not to start Redis", function()
    local result = operator.run(redis, "run", "-n", "door", "--", "true")
    assert.equal(69, result.status)
    assert.matches(MISSING .. ".*`leasedog gate`", result.stderr)
    assert.not_matches("start Redis", result.stderr)
  end)

  it("shows in the metrics until the holder is back", function()
    local function gate_metrics(engine)
      local now = engine:stats()
      return { now.gate_shut, now.missing_engines, now.recoveries_total, now.restores_total }
    end
    assert.same({ 1, 1, 1, 0 }, gate_metrics(witness))
    assert.is_true(witness:stats().gate_opens_in_seconds > 60)
    proxy:heal()
    assert(witness:acquire("window", { wait = "15s" }))
    assert.same({ 0, 0, 1, 0 }, gate_metrics(witness))
    assert.equal(0, witness:stats().gate_opens_in_seconds)
    engines.await_event(holder, events, "recovered")
  end)

  it("is ended by an operator, but only with --force", function()
    local refused = operator.run(redis, "gate", "--open")
    assert.equal(64, refused.status)
    assert.matches(MISSING, refused.stdout)
    assert.matches("may still be at work.*add %-%-force", refused.stderr)
    assert.equal(64, operator.run(redis, "gate", "--force").status)
    assert.equal("recovering", witness:inspect_gates()[1].state)

    local opened = operator.run(redis, "gate", "--open", "--force")
    assert.equal(0, opened.status)
    assert.matches("^opened .* without waiting for " .. MISSING .. ".*at work", opened.stdout)
    assert.equal("free", operator.json(redis, "status", "door").state)
    assert(witness:acquire("door", { wait = "5s" }))
    assert.equal("open", operator.json(redis, "gate", "--open", "--force")[1].state)
  end)

  it("is ended from the console", function()
    local result = operator.script(redis, "gate\ngate --open --force\ntry door\n")
    assert.matches("shut %(recovering%).*opened the gate.*acquired door", result.stdout)
  end)
end)

describe("a gate", function()
  it("tells Lua that a lock was restored, and counts it", function()
    local redis, heard = support.start_redis(), nil
    local engine = operator.connect(redis, { log = false })
    assert(engine:acquire("door", {
      on_recovered = function(_, reason)
        heard = reason
      end,
    }))
    redis:restart()
    support.wait_until(function()
      engine:dispatch()
      return heard
    end, "the lock to be restored")
    assert.same({ "restored", 1 }, { heard, engine:stats().restores_total })
  end)

  it("has run say that its lock was restored, while the job carries on", function()
    local redis = support.start_redis()
    local work = "echo working; read line"
    local argv = { support.paths.leasedog, "run", "--url", redis.url, "door", "-c", work }
    local job = support.spawn(argv, { stdin = true })
    job:expect "working"
    redis:restart()
    support.wait_until(function()
      return job:stderr():find '"door" is restored'
    end, "the lock to be restored")
    job:write "done\n"
    job:succeed()
  end)

  it("is sat out on a new server, where a name is free", function()
    local redis = support.start_redis { no_era = true }
    assert.equal("free", operator.connect(redis):inspect("door").state)
    redis:call "FLUSHALL"
    local findings = findings_of(redis)
    assert.same({ "ok", "ok" }, { findings.recovery.severity, findings.locking.severity })
  end)

  it("that is off has its cause and its cure in the doctor's report", function()
    local redis = support.start_redis()
    local function assert_unprotected(server, cause, cure)
      local findings = findings_of(server)
      assert.same({ "warning", "ok" }, { findings.recovery.severity, findings.locking.severity })
      local summary = findings.recovery.summary
      assert.matches("^locks are not protected against a restart.*" .. cause, summary)
      assert.matches(cure, findings.recovery.advice, 1, true)
      assert.matches("two holders can overlap", findings.persistence.summary)
    end
    assert.not_matches("overlap", findings_of(redis).persistence.summary)
    assert_unprotected(with(redis, "restart_grace=0"), "restart_grace=0", "Remove restart_grace")
    assert_unprotected(with(redis, "restart_grace=0&eviction=accept"), "=0", "Remove restart_grace")
    redis:call("SET", "leasedog:tokens:era", "mine")
    assert_unprotected(redis, "other data", "Rename")
    redis:call("DEL", "leasedog:tokens:era")
    redis:call("ACL", "SETUSER", "default", "-hgetall")
    assert_unprotected(redis, "HGETALL", "+hgetall")
    assert.equal(77, operator.run(redis, "gate", "--open", "--force").status)
  end)

  it("that eviction keeps shut cannot be opened, and the doctor names the cure", function()
    local redis = support.start_redis()
    redis:call("CONFIG", "SET", "maxmemory", "4mb", "maxmemory-policy", "volatile-lru")
    assert.matches("new locks are then refused", findings_of(redis).eviction.summary)
    assert.equal("warning", findings_of(with(redis, "eviction=accept")).eviction.severity)
    local fill = [[local key = "cache:" .. redis.call("INCR", "count")
      redis.call("SET", key, ("x"):rep(200000), "EX", 60)]]
    local filling = { "-r", "3000", "-i", "0.02", "EVAL", fill, "0" }
    support.spawn { "redis-cli", "-p", tostring(redis.port), unpack(filling) }
    support.wait_until(function()
      return operator.json(redis, "gate")[1].state == "evicting"
    end, "the gate to shut")
    local findings = findings_of(redis)
    assert.matches("is evicting keys", findings.eviction.summary)
    assert.matches("noeviction.*eviction=accept", findings.eviction.advice)
    assert.matches("gate +shut while Redis evicts", operator.run(redis, "status", "door").stdout)
    local result = operator.run(redis, "gate", "--open", "--force")
    assert.equal(69, result.status)
    assert.matches("is evicting keys", result.stderr)
  end)
end)
