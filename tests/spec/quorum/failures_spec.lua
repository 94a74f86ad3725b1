local support = require "support"
local engines = require "support.engines"
local quorums = require "support.quorum"

local outcome = engines.outcome

-- Nothing that waited for a silent server would end within a test's time.
local PATIENT = "command_timeout = '10m', lease = '1h', " .. engines.NO_POLLING

local function connect(target, policy)
  return engines.connect(target, policy, { log = false })
end

local function pass_locks(first, second)
  local token = 0
  for round = 1, 10 do
    local lock = engines.hold(round % 2 == 0 and first or second, "door")
    assert.equal("busy", outcome((round % 2 == 0 and second or first):try "door"))
    assert.is_true(lock:token_number() > token)
    token = lock:token_number()
    assert.equal("ok", outcome(lock:release { wait = true }))
  end
end

describe("a quorum", function()
  for name, count in pairs { stop = 3, pause = 5 } do
    it(("of %d goes on at once after a %s of any minority"):format(count, name), function()
      local quorum = quorums.start(count)
      local first, second = connect(quorum, PATIENT), connect(quorum, PATIENT)
      quorum:await_votes()
      local engine = connect(quorum, "lease = '20s', renew_ratio = 0.01")
      local kept, events = engines.hold(engine, "kept")
      for i = 1, (count - 1) / 2 do
        quorum.servers[i][name](quorum.servers[i])
      end
      pass_locks(first, second)
      pass_locks(connect(quorum, PATIENT), first)
      local renewal_count = engine:stats().renewals_total
      engines.await(engine, function()
        return engine:stats().renewals_total > renewal_count
      end, "a renewal")
      assert.is_true(kept:is_held())
      assert.same({}, events)
    end)
  end

  it("keeps only a bounded queue for a frozen server", function()
    local quorum = quorums.start()
    local engine = connect(quorum, PATIENT)
    quorum:await_votes()
    quorum.servers[1]:pause()
    for _ = 1, 4 do
      for _, lock in ipairs(engines.hold_many(engine, "seat", 10000)) do
        lock:release()
      end
    end
    assert(engines.hold(engine, "seat10000"):release { wait = true })
    quorum.servers[1]:resume()
    support.wait_until(function()
      return quorum.servers[1]:calls "exists" > 10000 and #quorum.servers[1]:lock_keys() == 0
    end, "the server to catch up")
    assert.is_true(quorum.servers[2]:calls "hdel" >= 40000)
    assert.is_true(quorum.servers[1]:calls "exists" < 20000) -- for each release that finds nothing
  end)

  it("undoes what a frozen server grants late, where the release was left out", function()
    local quorum = quorums.start()
    local frozen = quorum.servers[1]
    local engine = connect(quorum, PATIENT)
    quorum:await_votes()
    engines.warm_up(engine)
    quorum:await_count_with("warm-up", 0)
    frozen:pause()
    local lock = engines.hold(engine, "door")
    for _, seat in ipairs(engines.hold_many(engine, "seat", 17000)) do
      seat:release()
    end
    assert(engines.hold(engine, "seat17000"):release { wait = true })
    assert(lock:release { wait = true })
    frozen:resume()
    support.wait_until(function()
      return frozen:calls "hdel" > 16000 and #frozen:lock_keys() == 0
    end, "the server to catch up")
  end)

  for kind, rival_kind in pairs { write = "read", read = "write" } do
    it(("leaves no place where a %s is refused after its release"):format(kind), function()
      local quorum = quorums.start()
      local slow = quorum.servers[1]
      local target, proxies = quorum:behind_proxies()
      local engine, rival = connect(target, PATIENT), connect(quorum, PATIENT)
      quorum:await_votes()
      assert(engines.hold(engine, "warm-up", { kind = kind }):release { wait = true })
      quorum:await_count_with("warm-up", 0)
      engines.hold(rival, "door", { kind = rival_kind })
      quorum:await_count_with("door", 3)
      quorum.servers[2]:call("DEL", "door")
      quorum.servers[3]:call("DEL", "door")
      -- The attempt is sent again with its script, and so arrives after the release.
      slow:call("SCRIPT", "FLUSH")
      proxies[1]:black_hole "requests"
      assert(engines.hold(engine, "door", { kind = kind }):release { wait = true })
      local read, commands = slow:monitor(), {}
      proxies[1]:heal()
      support.wait_until(function()
        for _, command in ipairs(read()) do
          if (command[2] or ""):find "door" then
            table.insert(commands, command[1])
          end
        end
        local trace = table.concat(commands, " ")
        return trace:find "HDEL.*ZADD.*ZREM", trace
      end, "the place to be taken late, and given up")
      assert.same({}, slow:call("KEYS", "leasedog_rwlock_*"))
    end)
  end

  it("gives a higher token than a rival had while its votes were coming", function()
    local quorum = quorums.start()
    local first, second = unpack(quorum.servers)
    local target, proxies = quorum:behind_proxies()
    local slow, rival = connect(target, PATIENT), connect(quorum, PATIENT)
    quorum:await_votes()
    engines.warm_up(slow)
    quorum:await_count_with("warm-up", 0)
    proxies[2]:black_hole "requests"
    proxies[3]:black_hole "requests"
    local waiter = engines.start_waiting(slow, "door", { wait = "1m" })
    quorum:await_count_with("door", 1)
    first:call("DEL", "door")
    local refusal_count = first:calls "exists"
    proxies[2]:heal()
    support.wait_until(function()
      return second:call("EXISTS", "door") == 1 and first:calls "exists" > refusal_count
    end, "the raise to fail")
    local lock = engines.hold(rival, "door")
    assert(lock:release { wait = true })
    proxies[3]:heal()
    assert.is_true(assert(waiter.answer()):token_number() > lock:token_number())
  end)

  it("lets no link ask for locks far ahead of the majority", function()
    local quorum = quorums.start()
    local fast = quorum.servers[1]
    local target, proxies = quorum:behind_proxies()
    local engine = connect(target, PATIENT)
    quorum:await_votes()
    engines.warm_up(engine)
    proxies[2]:black_hole "requests"
    proxies[3]:black_hole "requests"
    local last
    for i = 1, 20000 do
      last = engines.start_waiting(engine, "seat" .. i, { wait = "1m" })
    end
    support.wait_until(function()
      return fast:call "DBSIZE" > 2048
    end, "the first votes")
    engines.await_calls(fast, "info", 3) -- The engine has checked that server since.
    assert.is_true(fast:call "DBSIZE" < 10000)
    proxies[2]:heal()
    assert.is_true(assert(last.answer()):is_held())
  end)

  it("keeps a deleted lock deleted, though an earlier attempt arrives afterwards", function()
    local quorum = quorums.start()
    local slow = quorum.servers[1]
    local target, proxies = quorum:behind_proxies()
    -- The attempt is given up and sent again, while its connection stays open.
    local timeout = "function(lock) return lock.kind == 'connection' and 60000 or 500 end"
    local engine = connect(target, "lease = '1h', backoff = 200, command_timeout = " .. timeout)
    quorum:await_votes()
    engines.warm_up(engine)
    proxies[3]:refuse()
    proxies[3]:cut()
    proxies[1]:on_request { match = "door", delay = "requests", ms = 60000 }
    local _, events = engines.hold(engine, "door")
    for _, server in ipairs(quorum.servers) do
      server:call("DEL", "door")
    end
    local read = slow:monitor()
    proxies[1]:heal()
    support.wait_until(function()
      for _, command in ipairs(read()) do
        if command[1] == "HSET" and command[2] == "door" then
          return true
        end
      end
    end, "the first attempt to arrive")
    proxies[3]:heal()
    engines.await_event(engine, events, "lost")
  end)

  it("sees a release that one server has missed, and another had seen already", function()
    local quorum = quorums.start()
    local stuck, last = quorum.servers[1], quorum.servers[2]
    local engine, is_free = connect(quorum, PATIENT), nil
    quorum:await_votes()
    for _, server in ipairs { stuck, last } do
      server:call("HSET", "door", "holder:1", 1)
      server:call("PEXPIRE", "door", 3600000)
    end
    assert(engine:wait_for_release("door", nil, function(result)
      is_free = result
    end))
    for _, server in ipairs(quorum.servers) do
      engines.await_subscribers(server, "door", 1)
    end
    engines.await_calls(last, "info", 2) -- The looks that follow a subscription are over.
    last:call("DEL", "door")
    last:call("PUBLISH", engines.channel_of "door", "0")
    engines.await(engine, function()
      return is_free
    end, "the release to be seen")
  end)

  it("takes no news from an engine that tells of a run which is long over", function()
    local quorum = quorums.start()
    local gone, forgetful, witness = unpack(quorum.servers)
    local target, proxies = quorum:behind_proxies()
    local stale, current = connect(target, PATIENT), connect(quorum, PATIENT)
    quorum:await_votes()
    engines.hold(stale, "door")
    engines.hold(current, "window")
    local function read(server, field)
      return server:call("HGET", "leasedog:tokens:era:quorum", field)
    end
    local function forget()
      local stamp = read(witness, "stamp")
      forgetful:call "FLUSHALL"
      support.wait_until(function()
        return forgetful:call("EXISTS", "window") == 1 and read(witness, "stamp") ~= stamp
      end, "the new run to be told")
    end
    gone:stop()
    forget()
    support.wait_until(function()
      return forgetful:call("EXISTS", "door") == 1
    end, "both engines to know the run")
    proxies[2]:black_hole()
    forget()
    local stamp = read(witness, "stamp")
    support.throughout(1300, function()
      return read(witness, "stamp") == stamp
    end, "the stamp to rest")
  end)

  it("does not spread a lock by a renewal that a forced release fell into", function()
    local quorum = quorums.start()
    local first, second, third = unpack(quorum.servers)
    local target, proxies = quorum:behind_proxies()
    local engine = connect(target, PATIENT)
    quorum:await_votes()
    third:call("HSET", "door", "other", "1")
    local _, events = engines.hold(engine, "door")
    local function hold_back()
      proxies[2]:black_hole "requests"
      proxies[3]:black_hole "requests"
    end
    hold_back()
    local left_ms, seen_ms = first:call("PTTL", "door"), support.now_ms()
    support.wait_until(function()
      local lease_ms = first:call("PTTL", "door") + support.now_ms() - seen_ms
      return lease_ms > left_ms + 20
    end, "the first server to confirm a repair")
    for _, server in ipairs { first, second, third } do
      server:call("DEL", "door")
    end
    proxies[2]:heal()
    proxies[3]:heal()
    engines.await_event(engine, events, "lost")
  end)

  it("releases a lock that one server has forgotten while another is silent", function()
    local quorum = quorums.start()
    local silent, forgetful, taken = unpack(quorum.servers)
    local engine = connect(quorum, PATIENT)
    quorum:await_votes()
    taken:call("HSET", "door", "other", "1")
    local lock = engines.hold(engine, "door")
    silent:pause()
    forgetful:call "FLUSHALL"
    assert.equal("ok", outcome(lock:release { wait = true }))
  end)

  it("releases a lock on a server that was out of reach, once it is back", function()
    local quorum = quorums.start()
    local target, proxies = quorum:behind_proxies()
    local engine = connect(target, "lease = '1h', backoff = '50ms'")
    quorum:await_votes()
    local lock = engines.hold(engine, "door")
    quorum:await_count_with("door", 3)
    proxies[1]:refuse()
    proxies[1]:cut()
    assert(lock:release { wait = true })
    assert.equal(1, quorum:count_with "door")
    proxies[1]:heal()
    quorum:await_count_with("door", 0)
  end)

  for _, fault in ipairs { "stop", "pause" } do
    it("names the servers that are missing after a " .. fault .. " of a majority", function()
      local quorum = quorums.start()
      local engine = connect(quorum, "lease = '1s', command_timeout = '200ms'")
      quorum:await_votes()
      local _, events = engines.hold(engine, "door")
      for i = 1, 2 do
        quorum.servers[i][fault](quorum.servers[i])
      end
      local _, result, detail = engine:acquire("other", { wait = "300ms" })
      assert.equal("unavailable", result)
      local missing = detail:match "needs 2 of its 3 servers, and these are missing: ([^;]*)"
      for i, server in ipairs(quorum.servers) do
        assert.equal(i <= 2, missing:find(":" .. server.port, 1, true) ~= nil, detail)
      end
      engines.await_event(engine, events, "lost")
      assert.same({ "at_risk unreachable", "lost unreachable" }, { unpack(events, #events - 1) })
    end)
  end

  it("gives a restarted server no vote while a holder that relied on it is missing", function()
    local quorum = quorums.start()
    local first, second, third = unpack(quorum.servers)
    local target, proxies = quorum:behind_proxies()
    local holder, rival = connect(target, "backoff = '50ms'"), connect(quorum, "backoff = '50ms'")
    quorum:await_votes()
    proxies[3]:refuse()
    proxies[3]:cut()
    local lock = engines.hold(holder, "door", { lease = "1h" })
    for i = 1, 2 do
      proxies[i]:black_hole()
    end
    first:restart()
    support.wait_until(function()
      return first:call("HGET", "leasedog:tokens:era:quorum", "has_vote")
    end, "the new run")
    support.throughout(1700, function()
      return outcome(rival:try "door") ~= "ok" and not quorums.has_vote(first)
    end, "the lock to stay its holder's")
    engines.hold(rival, "other")
    assert.equal(1, second:call("EXISTS", "door") + third:call("EXISTS", "door"))
    for _, proxy in ipairs(proxies) do
      proxy:heal()
      proxy:cut()
    end
    quorum:await_votes()
    quorum:await_count_with("door", 3)
    assert.is_true(lock:is_held())
  end)

  it("lets a restarted server vote only once a holder that reconnects late has put back", function()
    local quorum = quorums.start(3)
    local target, proxies = quorum:behind_proxies()
    local first, second = unpack(quorum.servers)
    connect(quorum)
    engines.hold(connect(target, PATIENT), "door")
    quorum:await_votes()
    quorum:await_count_with("door", 3)
    local function stamp()
      return second:call("HGET", "leasedog:tokens:era:quorum", "stamp")
    end
    local old_stamp = stamp()
    proxies[1]:refuse()
    first:restart()
    support.wait_until(function()
      return stamp() ~= old_stamp
    end, "the others to learn of the restart")
    support.throughout(300, function()
      return not quorums.has_vote(first)
    end, "the server to wait for the holder")
    proxies[1]:heal()
    quorum:await_votes()
    assert.equal(1, first:call("EXISTS", "door"))
  end)

  it("keeps its locks, but grants none, with one server gone and another restarted", function()
    local quorum = quorums.start()
    local gone, restarted = unpack(quorum.servers)
    local holder, rival = connect(quorum), connect(quorum, "backoff = '50ms'")
    quorum:await_votes()
    local lock = engines.hold(holder, "door")
    gone:stop()
    restarted:restart()
    support.wait_until(function()
      local _, result, detail = rival:try "other"
      assert.equal("unavailable", result)
      return detail:find("has no vote until 127.0.0.1:" .. gone.port .. " is back", 1, true), detail
    end, "the reason")
    support.wait_until(function()
      return restarted:call("EXISTS", "door") == 1
    end, "the lock to be put back")
    gone:restart()
    engines.hold(rival, "other")
    assert.equal("busy", outcome(rival:try "door"))
    assert.is_true(lock:is_held())
  end)

  it("waits for a lock that a snapshot has brought back only if another server fails", function()
    local quorum = quorums.start()
    local restarted, frozen = unpack(quorum.servers)
    local first, second = connect(quorum, PATIENT), connect(quorum)
    quorum:await_votes()
    local lock = engines.hold(first, "door")
    quorum:await_count_with("door", 3)
    local run = restarted:call("HGET", "leasedog:tokens:era:quorum", "run")
    restarted:call "SAVE"
    assert(lock:release { wait = true })
    quorum:await_count_with("door", 0)
    restarted:restart()
    engines.await(first, function()
      return restarted:call("HGET", "leasedog:tokens:era:quorum", "run") ~= run
    end, "the new run")
    quorum:await_votes()
    assert.equal(1, restarted:call("EXISTS", "door"))
    pass_locks(first, second)
    frozen:pause()
    engines.hold(second, "other")
    assert.equal("busy", outcome(second:try "door"))
    local waiter = engines.start_waiting(second, "door", { wait = "1m" })
    restarted:call("PEXPIRE", "door", 1)
    assert.is_true(assert(waiter.answer()):token_number() > lock:token_number())
  end)

  it("keeps 100,000 locks through an empty restart of each server in turn", function()
    local count = 100000
    local quorum = quorums.start()
    local engine, rival = connect(quorum, "lease = '10m'"), connect(quorum)
    quorum:await_votes()
    local locks = engines.hold_many(engine, "seat", count)
    local token = locks[count]:token_number()
    for _, server in ipairs(quorum.servers) do
      server:restart()
      quorum:await_votes(120000)
      assert.equal("busy", outcome(rival:try "seat1"))
    end
    for _, server in ipairs(quorum.servers) do
      engines.await(engine, function()
        return server:call "DBSIZE" > count and server:key_count() == count + 1
      end, "every lock on every server", 40000)
    end
    for _, lock in ipairs(locks) do
      assert(lock:is_held())
    end
    assert(locks[count]:release { wait = true })
    assert.is_true(engines.hold(rival, locks[count]:name()):token_number() > token)
  end)

  it("keeps its locks when every server forgets at once", function()
    local quorum = quorums.start()
    local holder, rival = connect(quorum), connect(quorum)
    quorum:await_votes()
    local lock = engines.hold(holder, "door")
    for _, server in ipairs(quorum.servers) do
      server:stop()
    end
    for _, server in ipairs(quorum.servers) do
      server:restart()
    end
    support.wait_until(function()
      local result = outcome(rival:try "door")
      assert.not_equal("ok", result)
      return result == "busy"
    end, "the quorum to vote again")
    assert.equal("ok", outcome(lock:release { wait = true }))
    assert.is_true(engines.hold(rival, "door"):token_number() > lock:token_number())
  end)
end)
