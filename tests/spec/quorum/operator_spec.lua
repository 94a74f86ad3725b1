local support = require "support"
local engines = require "support.engines"
local operator = require "support.operator"
local quorums = require "support.quorum"

local outcome = engines.outcome

-- Nothing that waited for a silent server would end within a test's time, and nothing is renewed.
local PATIENT = "command_timeout = '10m', lease = '1h', " .. engines.NO_POLLING

local function connect(target, policy)
  return engines.connect(target, policy or PATIENT, { log = false })
end

local function address_of(server)
  return "127.0.0.1:" .. server.port
end

local function states_by_address(entries)
  local states = {}
  for _, entry in ipairs(entries or {}) do
    states[entry.address] = entry.state
  end
  return states
end

-- On a loaded machine, a healthy server may be slower than a query's patience.
local function await_status(engine, name, state, dissent)
  local wanted = require("pl.pretty").write { state, dissent }
  return support.wait_until(function()
    local status = assert(engine:inspect(name))
    local found = { status.state, states_by_address(status.dissent) }
    local is_same = require("luassert.util").deepcompare({ state, dissent }, found)
    return is_same and status, require("pl.pretty").write(found)
  end, wanted)
end

local function finding_of(findings, check)
  for _, finding in ipairs(findings) do
    if finding.check == check then
      return finding
    end
  end
end

describe("operating a quorum", function()
  local quorum, holder, engine, first, second, third

  local function start(count)
    quorum = quorums.start(count)
    holder, engine = connect(quorum), connect(quorum)
    quorum:await_votes()
    table.sort(quorum.servers, function(a, b) -- as engines number them
      return address_of(a) < address_of(b)
    end)
    first, second, third = unpack(quorum.servers)
  end

  local function hold_everywhere(name, options)
    local lock, events = engines.hold(holder, name, options)
    quorum:await_count_with(name, #quorum.servers)
    return lock, events
  end

  describe("that is whole", function()
    setup(start)

    it("shows the holder's token, and forces by it, while the servers' tokens differ", function()
      for i, server in ipairs(quorum.servers) do
        server:call("SET", "leasedog:tokens", i + 2 .. "000000000000000")
      end
      local lock, events = hold_everywhere("door", { label = "mine" })
      local shown = await_status(engine, "door", "held", {}).holders
      assert.same({ 1, lock:token(), "mine" }, { #shown, shown[1].token, shown[1].label })
      assert.equal("busy", outcome(engine:force_release("door", { token = "7" })))
      assert(engine:force_release("door", { token = lock:token() }))
      engines.await_event(holder, events, "lost forced")
      quorum:await_count_with("door", 0)
      assert.equal("not_held", outcome(engine:force_release "door"))
    end)

    it("goes by the majority, and names the server that differs", function()
      local lock = hold_everywhere "window"
      first:call("RENAME", "window", "stray")
      await_status(engine, "window", "held", { [address_of(first)] = "free" })
      local stray = await_status(engine, "stray", "free", { [address_of(first)] = "held" })
      assert.matches("no majority's: pid %d+", stray.dissent[1].detail)
      support.wait_until(function()
        local shown = operator.run(quorum, "list").stdout
        return shown:find("window[^\n]*%(dissent: " .. address_of(first)) and not shown:find "stray"
      end, "the listing")
      first:call("DEL", "stray")
      assert(lock:release { wait = true })
    end)

    it("merges readers, cooldowns and other keys", function()
      hold_everywhere("book", { kind = "read" })
      engines.hold(engine, "book", { kind = "read" })
      assert.equal(2, #await_status(engine, "book", "held", {}).holders)
      assert.equal(2, #assert(engine:force_release "book").holders)
      await_status(engine, "book", "free", {})
      assert(hold_everywhere("job"):release { cooldown = "1m", wait = true })
      assert.is_true(await_status(engine, "job", "cooldown", {}).lease_left_ms > 30000)
      assert(engine:force_release "job")
      first:call("SET", "other", "data")
      await_status(engine, "other", "free", { [address_of(first)] = "data" })
      second:call("SET", "other", "data")
      await_status(engine, "other", "data", { [address_of(third)] = "free" })
      assert.equal("conflict", outcome(engine:force_release "other"))
    end)

    it("lists each of many locks once, whichever server lacks it", function()
      engines.hold_many(holder, "seat", 3000)
      quorum:await_count_with("seat3000", 3)
      for i, server in ipairs(quorum.servers) do
        server:call("DEL", "seat" .. i)
      end
      support.wait_until(function() -- A scan that is passed over as too slow repeats some.
        local names, seen = operator.names_of(assert(engine:list "seat*")), {}
        for _, name in ipairs(names) do
          seen[name] = true
        end
        for i = 1, 3000 do
          assert(seen["seat" .. i], i)
        end
        return #names == 3000, #names
      end, "a listing without repeats")
    end)

    it("lists a lock that spreads to a server which has been scanned", function()
      hold_everywhere "ship 1"
      hold_everywhere "ship 2"
      first:call("RENAME", "ship 2", "aside")
      local scan_count, listed = first:calls "scan", nil
      engine:list("ship *", function(locks)
        listed = assert(locks)
      end)
      -- The next server is not scanned until the engine has handed out the page with "ship 1".
      support.wait_until(function()
        return first:calls "scan" > scan_count
      end, "the first scan")
      first:call("RENAME", "aside", "ship 2")
      engines.await(engine, function()
        return listed
      end, "the listing")
      assert.same({ "ship 1", "ship 2" }, operator.names_of(listed))
    end)

    it("has doctor examine every server", function()
      third:call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
      local findings = support.wait_until(function()
        local found = assert(engine:diagnose())
        return finding_of(found, "quorum").severity == "ok" and found
      end, "every server to answer")
      assert.matches("3 of 3 .* 1 more failure$", finding_of(findings, "quorum").summary)
      assert.matches("^" .. address_of(third), finding_of(findings, "eviction").summary)
      for _, check in ipairs { "persistence", "locking", "rights", "wake_ups" } do
        assert.equal("ok", finding_of(findings, check).severity, check)
      end
      assert.equal(1, engine:stats().quorum_spare)
    end)
  end)

  for fault, count in pairs { stop = 3, pause = 5 } do
    it(("of %d goes on after a %s of its first servers"):format(count, fault), function()
      start(count)
      local lock, events = hold_everywhere("chief", { kind = "leader", label = "me" })
      local missing = {}
      for i = 1, (count - 1) / 2 do
        quorum.servers[i][fault](quorum.servers[i])
        missing[address_of(quorum.servers[i])] = "unreachable"
      end
      assert.same(missing, states_by_address(assert(engine:inspect "chief").dissent))
      assert.same({ "chief" }, operator.names_of(assert(engine:list())))
      support.wait_until(function()
        return assert(engine:leader "chief").token == lock:token()
      end, "the leader's token")
      local findings = assert(engine:diagnose())
      assert.matches("0 more failures; .* is unreachable", finding_of(findings, "quorum").summary)
      assert.equal("ok", finding_of(findings, "locking").severity)

      assert.same(missing, states_by_address(operator.json(quorum, "status", "chief").dissent))
      assert.equal("unreachable", operator.json(quorum, "gate")[1].state)
      assert.equal("warning", finding_of(operator.json(quorum, "doctor"), "quorum").severity)
      local screen = operator.run(quorum, "top").stdout
      assert.matches(address_of(first) .. " is out of reach.*chief", screen)
      local listing = operator.run(quorum, "list")
      assert.matches("chief", listing.stdout)
      assert.matches("listing without " .. address_of(first), listing.stderr)
      local metrics = connect(quorum):metrics "prometheus"
      assert.matches(('quorum_vote{server="%s"} 0'):format(address_of(first)), metrics, 1, true)

      local seen = {}
      assert(engine:observe("chief", function(leader)
        seen[#seen + 1] = leader and leader.value or "nobody"
      end))
      engines.await_event(engine, seen, "me")
      assert.equal(0, operator.run(quorum, "unlock", "--force", "chief").status)
      engines.await_event(holder, events, "lost forced")
      engines.await_event(engine, seen, "me, nobody")
    end)
  end

  it("says so when only a missing server could settle a name, or a force", function()
    start()
    hold_everywhere "door"
    second:call("DEL", "door")
    first:pause()
    local dissent = { [address_of(first)] = "unreachable", [address_of(second)] = "free" }
    assert.equal(1, #await_status(engine, "door", "disputed", dissent).holders)
    assert.equal("disputed", assert(engine:list())[1].state)
    local _, result, detail = engine:force_release "door"
    assert.equal("unavailable", result)
    assert.matches("less than a majority.*" .. address_of(first), detail)
    assert.equal(0, third:call("EXISTS", "door"))
  end)

  it("names the servers that are missing from a majority", function()
    start()
    local hasty = connect(quorum, "command_timeout = '1s'")
    first:pause()
    second:stop()
    local names = ("missing: %s, %s$"):format(address_of(first), address_of(second))
    local details = {}
    local function note(_, result, detail)
      details[#details + 1] = result .. " " .. detail
    end
    hasty:inspect("door", note)
    hasty:list(nil, note)
    hasty:diagnose(note)
    engines.await(hasty, function()
      return #details == 3
    end, "three failures")
    for _, detail in ipairs(details) do
      assert.matches("^unavailable .*" .. names, detail)
    end
  end)

  it("has doctor's test message arrive, though one server is slow to subscribe", function()
    start()
    local target, proxies = quorum:behind_proxies()
    proxies[1]:on_request { match = "SUBSCRIBE", delay = "requests", ms = 300, times = 100 }
    assert.equal("ok", finding_of(assert(connect(target):diagnose()), "wake_ups").severity)
    assert.is_true(proxies[1]:hits() > 0)
  end)

  it("has doctor read the clock with each of several probes that share a call", function()
    start()
    local clocks = {}
    for _ = 1, 4 do
      engine:diagnose(function(findings)
        table.insert(clocks, finding_of(findings, "clock").severity)
      end)
    end
    engines.await(engine, function()
      return #clocks == 4
    end, "the findings")
    assert.same({ "ok", "ok", "ok", "ok" }, clocks)
  end)

  it("has doctor renew its test lock at once, though a server forgets meanwhile", function()
    start()
    local target, proxies = quorum:behind_proxies()
    local examiner, findings = connect(target), nil
    examiner:diagnose(function(found)
      findings = found
    end)
    -- It stops short of the event that starts the renewal.
    local handle = examiner._loop.handle
    while assert(handle:await_events(10000)) and examiner:stats().grants_total == 0 do
      examiner:dispatch(1)
    end
    proxies[2]:black_hole "replies"
    proxies[3]:black_hole "replies"
    examiner:dispatch(1)
    first:call("FLUSHALL")
    engines.await(examiner, function()
      return examiner:stats().recoveries_total > 0
    end, "the news of the flush")
    proxies[2]:heal()
    proxies[3]:heal()
    engines.await(examiner, function()
      return findings
    end, "the findings")
    assert.equal("ok", finding_of(findings, "locking").severity)
  end)

  for _, fault in ipairs { "stop", "pause" } do
    it("has doctor go on after a " .. fault .. " of the server that it is examining", function()
      start()
      local target, proxies = quorum:behind_proxies()
      local hasty, answer = connect(target, "command_timeout = '1s'"), nil
      proxies[2]:on_request { match = "appendfsync", drop = "requests", times = 100 }
      hasty:diagnose(function(...)
        answer = { ... }
      end)
      engines.await(hasty, function()
        return proxies[2]:hits() > 0
      end, "the examination")
      second[fault](second)
      engines.await(hasty, function()
        return answer
      end, "the findings")
      local findings = assert(answer[1], answer[3])
      local summary = finding_of(findings, "quorum").summary
      assert.matches("^2 of 3 .*" .. address_of(second) .. " is unreachable", summary)
      assert.equal("ok", finding_of(findings, "locking").severity)
    end)
  end

  it("does not call a quorum recovering when the engine names the wrong servers", function()
    start()
    local url = quorums.url_of { first, second, support.start_redis() }
    local stranger = operator.connect({ url = url }, { wait = false, log = false })
    for _, call in ipairs { "inspect_gates", "inspect", "force_release" } do
      local _, result, detail = stranger[call](stranger, "door")
      assert.matches("^invalid the engines disagree", ("%s %s"):format(result, detail))
    end
    local _, result, detail = stranger:diagnose()
    assert.matches("^invalid the engines disagree", ("%s %s"):format(result, detail))
  end)

  it("does not call a server unreachable when it has become a replica", function()
    start()
    third:call("REPLICAOF", "127.0.0.1", first.port)
    third:call("CLIENT", "KILL", "TYPE", "normal")
    support.wait_until(function()
      local _, result, detail = engine:diagnose()
      return result == "invalid" and detail:find "it is a replica", detail
    end, "doctor to give the reason")
    assert.equal("invalid", outcome(engine:inspect "door"))
    assert.equal("invalid", outcome(engine:force_release "door"))
  end)

  it("does not send the user to one server, when a majority is missing", function()
    start()
    first:stop()
    second:stop()
    for _, words in ipairs { { "run", "-n", "door", "--", "true" }, { "status", "door" } } do
      local result = operator.run(quorum, unpack(words))
      assert.equal(69, result.status)
      assert.matches("missing: " .. address_of(first), result.stderr)
      assert.not_matches("--url redis://", result.stderr, 1, true)
    end
  end)

  it("logs no recovery for a run that names the wrong servers", function()
    start()
    local wrong = { url = quorums.url_of { first, second, support.start_redis() } }
    for _ = 1, 3 do
      local result = operator.run(wrong, "run", "-n", "door", "--", "true")
      assert.matches("the engines disagree", result.stderr)
      assert.not_matches(address_of(first) .. " may have forgotten", result.stderr, 1, true)
    end
  end)

  it("gives a restarted server its vote by force, while another is dead", function()
    start()
    hold_everywhere "door"
    first:stop()
    second:restart()
    local wanted = { "unreachable", "recovering", "open" }
    support.wait_until(function()
      local gates = operator.json(quorum, "gate")
      local states = { gates[1].state, gates[2].state, gates[3].state }
      return table.concat(states, " ") == table.concat(wanted, " "), table.concat(states, " ")
    end, "the gates")
    assert.equal("recovering", operator.json(quorum, "status", "window").state)
    local doctor = operator.run(quorum, "doctor")
    assert.equal(1, doctor.status)
    assert.matches("1 of 3 servers can vote, and a grant needs 2", doctor.stdout)
    assert.equal(0, operator.run(quorum, "gate", "--open", "--force").status)
    assert.is_true(quorums.has_vote(second))
    engines.hold(engine, "window")
  end)
end)
