local deployments = require "support.deployments"
local engines = require "support.engines"
local support = require "support"

describe("an engine that is asked for many locks", function()
  local redis, proxy

  before_each(function()
    redis = support.start_redis()
    proxy = support.start_proxy(redis)
  end)

  local function connect(policy)
    return engines.connect(proxy, policy, { close_timeout = 1 })
  end

  -- Returns what becomes of the requests: the locks, the refusals' details, and a count of losses.
  local function ask(engine, stem, count, options, tally)
    tally = tally or { locks = {}, refusals = {}, lost_count = 0 }
    function options.on_lost()
      tally.lost_count = tally.lost_count + 1
    end
    local function note(lock, outcome, detail)
      table.insert(lock and tally.locks or tally.refusals, lock or outcome .. ": " .. detail)
    end
    for i = 1, count do
      assert(engine:acquire_async(stem .. i, options, note))
    end
    return tally
  end

  local function await(engine, tally, what, condition)
    engines.await(engine, function()
      assert.equal(0, tally.lost_count)
      return condition(), #tally.locks .. " held, " .. #tally.refusals .. " refused"
    end, what, 60000)
  end

  -- A lock that is still held then has been renewed in time.
  local function outlast(engine, tally, lease_ms)
    local end_ms = support.now_ms() + lease_ms
    await(engine, tally, "a lease to pass", function()
      return support.now_ms() > end_ms
    end)
  end

  it("over a long link takes them all, and keeps them", function()
    proxy:delay(250)
    local engine = connect "lease = 3000"
    local tally = ask(engine, "door", 25000, {})
    await(engine, tally, "every grant", function()
      return #tally.locks == 25000
    end)
    outlast(engine, tally, 3000)
  end)

  it("keeps them when a round trip is longer than the period of renewal", function()
    proxy:delay(350)
    local engine = connect "lease = 2000"
    local tally = ask(engine, "door", 15000, {})
    await(engine, tally, "every grant", function()
      return #tally.locks == 15000
    end)
    outlast(engine, tally, 2000)
  end)

  -- A queue that grows slowly looks like a longer route, and leases run while they stand in it.
  it("keeps them when the link narrows until renewing them takes most of a lease", function()
    local count, stem = 800, ("long name "):rep(20)
    local function renew_all_in(ms)
      proxy:throttle(count * (#stem + 30) * 1000 / ms)
    end
    renew_all_in(400)
    local engine = connect "lease = 3000"
    local tally = ask(engine, stem, count, {})
    await(engine, tally, "every grant", function()
      return #tally.locks == count
    end)
    for ms = 900, 1900, 50 do
      renew_all_in(ms)
      outlast(engine, tally, 500)
    end
    outlast(engine, tally, 3000)
  end)

  it("takes no more than a replica at the end of a narrow link can confirm", function()
    local primary = deployments.start_primary { args = { "--repl-ping-replica-period", 1 } }
    proxy:retarget(primary)
    support.start_redis { args = { "--replicaof", "127.0.0.1", proxy.port } }
    deployments.await_replicas(primary, 1)
    proxy:delay(20)
    proxy:throttle(300000)
    local engine = engines.connect(primary, "lease = 3000", { close_timeout = 1 })
    local tally = ask(engine, "door", 20000, {})
    await(engine, tally, "some grants", function()
      return #tally.locks > 500
    end)
    outlast(engine, tally, 4000)
  end)

  describe("over a narrow link", function()
    before_each(function()
      proxy:delay(20)
      proxy:throttle(125000)
    end)

    it("refuses the tries that it could not renew, and says why", function()
      local engine = connect "lease = 3000"
      local tally = ask(engine, ("long name "):rep(90), 2000, { wait = 0 })
      await(engine, tally, "every outcome", function()
        return #tally.locks + #tally.refusals == 2000
      end)
      assert.is_true(#tally.locks > 20, #tally.locks)
      assert.matches("^unavailable: renewing the locks that are held", tally.refusals[1])
      outlast(engine, tally, 3000)
    end)

    it("keeps requests waiting until others are released", function()
      local engine = connect "lease = 3000, renew_ratio = 0.6, backoff = 10"
      local tally = ask(engine, ("long name "):rep(20), 3000, {})
      outlast(engine, tally, 5000)
      local held_count = #tally.locks
      assert.is_true(held_count < 3000)
      for i = 1, held_count do
        tally.locks[i]:release()
      end
      await(engine, tally, "more grants", function()
        return #tally.locks > held_count * 1.5
      end)
      assert.same({}, tally.refusals)
    end)

    it("does not let short leases run out behind long ones", function()
      local engine = connect 'lease = 2000, rules = { { match = "long*", lease = 9000 } }'
      local tally = ask(engine, "long" .. ("x"):rep(100), 2000, {})
      ask(engine, "short" .. ("x"):rep(100), 5000, {}, tally)
      await(engine, tally, "short leases", function()
        return #tally.locks > 2000
      end)
      outlast(engine, tally, 6000)
    end)
  end)
end)
