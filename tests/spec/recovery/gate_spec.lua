local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

local ERA, ROSTER = "leasedog:tokens:era", "leasedog:tokens:era:roster"

local function with(target, query)
  return { url = target.url .. "?" .. query }
end

local function connect(target, policy)
  return engines.connect(target, policy, { log = false })
end

describe("the gate", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function await_roster(count)
    support.wait_until(function()
      local found = math.max(redis:call("HLEN", ROSTER) - 1, 0)
      return found == count, found
    end, count .. " engines on the roster")
  end

  local function await_refusal(engine, pattern)
    support.wait_until(function()
      local lock, _, detail = engine:try "door"
      assert.is_nil(lock)
      return detail:find(pattern), detail
    end, pattern)
  end

  -- A holder behind a proxy, and a rival that remembers it.
  local function start_remembered_holder(policy)
    local proxy = support.start_proxy(redis)
    local holder = connect(proxy, policy)
    local lock, events = engines.hold(holder, "door")
    await_roster(1)
    local rival = connect(redis)
    assert.equal("busy", outcome(rival:try "door"))
    return { proxy = proxy, engine = holder, lock = lock, events = events }, rival
  end

  it("names a holder that is missing, and waits out its lease", function()
    local holder, rival = start_remembered_holder "lease = 4000"
    holder.proxy:black_hole()
    redis:restart()
    await_refusal(rival, "is recovering: it grants none for up to .*: pid %d+ on ")
    assert(rival:acquire("door", { wait = "20s" }))
    assert.is_false(holder.lock:is_held())
  end)

  it("remembers a missing holder through a second forgetting, and lets it come back", function()
    local holder, rival = start_remembered_holder "command_timeout = 300"
    holder.proxy:black_hole()
    redis:restart()
    await_refusal(rival, "pid %d+ on ")
    redis:call "FLUSHALL"
    local _, result, detail = rival:acquire("door", { wait = "3s" })
    assert.equal("unavailable", result)
    assert.matches("pid %d+ on ", detail)
    holder.proxy:heal()
    engines.await_event(holder.engine, holder.events, "recovered")
    assert(rival:acquire("window", { wait = "10s" }))
    assert.equal("busy", outcome(rival:try "door"))
  end)

  it("waits for one that is missing from a fleet of several pages", function()
    local proxy, fleet = support.start_proxy(redis), {}
    local missing = connect(proxy, "command_timeout = 300")
    local lock = engines.hold(missing, "door")
    for i = 1, 70 do
      fleet[i] = connect(redis)
      engines.hold(fleet[i], "zone" .. i)
    end
    await_roster(71)
    support.wait_until(function()
      return redis:call("HGET", ERA, "holder_count") == "71"
    end, "the roster to be counted")
    local rival = connect(redis)
    assert.equal("busy", outcome(rival:try "door"))
    proxy:black_hole()
    redis:call "FLUSHALL"
    support.wait_until(function()
      return redis:call("EXISTS", "zone70") == 1 and redis:call("HGET", ERA, "missing_count") == "1"
    end, "all the others to report")
    assert.equal("unavailable", outcome(rival:acquire("door", { wait = "2s" })))
    proxy:heal()
    assert(rival:acquire("window", { wait = "15s" }))
    assert.is_true(lock:is_held())
    assert.equal("busy", outcome(rival:try "door"))
  end)

  it("does not swamp a server that is slow to greet with more connections", function()
    local holder = connect(redis)
    local _, events = engines.hold(holder, "door")
    local before = redis:info "total_connections_received"
    redis:call "MULTI"
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    redis:call("DEBUG", "SLEEP", 2)
    redis:call "EXEC"
    engines.await_event(holder, events, "recovered")
    assert.is_true(redis:info "total_connections_received" - before <= 6)
  end)

  it("does not wait for an engine that has closed", function()
    local holder, rival = start_remembered_holder "lease = '4m'"
    redis:call "SAVE"
    holder.engine:close()
    await_roster(0)
    local witness = connect(redis)
    assert(witness:try "window"):release { wait = true }
    redis:restart()
    assert(rival:acquire("other", { wait = "15s" }))
  end)

  it("shuts at a flush, although an engine that keeps no era grants first", function()
    local holder, rival = start_remembered_holder()
    local careless = connect(with(redis, "restart_grace=0"))
    holder.proxy:black_hole()
    redis:call "FLUSHALL"
    assert(careless:try "window")
    assert.equal("unavailable", outcome(rival:try "door"))
  end)

  it("lets a try and a short wait sit it out on a new server", function()
    local engine = connect(support.start_redis { no_era = true })
    local waiters = {}
    for i, options in ipairs { { wait = 0 }, { wait = 300 } } do
      waiters[i] = engines.start_waiting(engine, "door" .. i, options)
    end
    assert(engine:acquire({ "a", "b" }, { wait = 300 }))
    assert(waiters[1].answer())
    assert(waiters[2].answer())
  end)

  it("stays shut for restart_grace, where that is a duration", function()
    local new = support.start_redis { no_era = true }
    await_refusal(connect(with(new, "restart_grace=1m")), "grants none for %d+[%.%dsm]* more$")
  end)

  it("is not there with restart_grace=0, so a flush loses the lock", function()
    local new = support.start_redis { no_era = true }
    local engine = connect(with(new, "restart_grace=0"), "lease = 2000, renew_ratio = 0.1")
    local _, events = engines.hold(engine, "door")
    assert.equal(0, new:call("EXISTS", ERA))
    new:call "FLUSHALL"
    engines.await_event(engine, events, "lost deleted")
  end)

  it("is not there for a user who lacks its rights, whose locks still work", function()
    redis:call("ACL", "SETUSER", "default", "-hgetall")
    redis:call "FLUSHALL"
    assert(connect(redis):try "door")
    assert.equal(0, redis:call("EXISTS", ERA, ROSTER))
  end)

  for _, key in ipairs { ERA, ROSTER } do
    for _, write in ipairs { { "SET", key, "mine" }, { "HSET", key, "id", "mine" } } do
      it("leaves alone what " .. write[1] .. " has put at " .. key, function()
        redis:call("DEL", ERA)
        redis:call(unpack(write))
        local before, warnings = redis:call("DUMP", key), {}
        local engine = engines.connect(redis, nil, {
          log = function(_, message)
            table.insert(warnings, message)
          end,
        })
        assert(engine:try "door")
        engines.await_event(engine, warnings, "holds other data")
        engine:close()
        assert.equal(before, redis:call("DUMP", key))
        assert.equal(-1, redis:call("PTTL", key))
      end)
    end
  end

  for _, damage in ipairs { "", "junk", "-5", "nan", "1e3", "2", "0.5" } do
    it(("opens although every field of the era and the roster is %q"):format(damage), function()
      local engine = connect(redis)
      assert(engine:try "window")
      await_roster(1)
      for _, key in ipairs { ERA, ROSTER } do
        for _, field in ipairs(redis:call("HKEYS", key)) do
          redis:call("HSET", key, field, damage)
        end
      end
      assert(connect(redis):acquire("door", { wait = "10s" }))
    end)
  end

  it("opens although the era's times lie in the far future", function()
    local far = "9000000000000000"
    redis:call("HSET", ERA, "is_shut", 1, "began_ms", far, "surveyed_ms", far, "evicted_ms", far)
    redis:call("HSET", ERA, "missing_count", 5, "missing_until_ms", far, "grace_ms", far)
    redis:call("HSET", ROSTER, "leasedog", "roster 1", "ab", ("1 %s %s 1 1:host"):format(far, far))
    assert(connect(redis):acquire("door", { wait = "10s" }))
  end)

  describe("on a server that may evict", function()
    local function evict_all()
      redis:call("CONFIG", "SET", "maxmemory", "1")
      support.wait_until(function()
        return redis:call("EXISTS", "door") == 0
      end, "the eviction")
      redis:call("CONFIG", "SET", "maxmemory", "1gb")
    end

    before_each(function()
      redis:call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-ttl")
    end)

    it("tells the holder of an evicted lock before a rival gets it", function()
      local holder, rival = connect(redis), connect(redis)
      local lock, events = engines.hold(holder, "door")
      assert.equal("busy", outcome(rival:try "door"))
      evict_all()
      assert(rival:acquire("door", { wait = "10s" }))
      assert.is_false(lock:is_held())
      engines.await_event(holder, events, "lost deleted")
    end)

    it("refuses locks while it keeps evicting, unless eviction=accept", function()
      local careful, careless = connect(redis), connect(with(redis, "eviction=accept"))
      local waiter
      support.wait_until(function()
        redis:call("SET", "door", "filler", "EX", 100)
        evict_all()
        waiter = waiter or engines.start_waiting(careful, "window", { wait = 0 })
        careful:dispatch(math.huge)
        return waiter.result
      end, "the refusal")
      local _, result, detail = waiter.answer()
      assert.equal("unavailable", result)
      assert.matches("is evicting keys.*noeviction.*eviction=accept", detail)
      assert(careless:try "window")
    end)
  end)
end)
