local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("losing a lock", function()
  local redis, clock, rival

  before_each(function()
    clock = support.new_wall_clock()
    redis = support.start_redis { env = clock.env }
    rival = engines.connect(redis, engines.NO_POLLING)
  end)

  local function hold(target, policy)
    local engine = engines.connect(target, policy or "lease = 60000, renew_ratio = 0.05")
    return engine, engines.hold(engine, "door")
  end

  local QUICK_RENEWAL = "lease = 2000, renew_ratio = 0.1"

  it("tells a holder that is cut off, once, and not after the rival has the lock", function()
    local proxy = support.start_proxy(redis)
    local engine, lock, events = hold(proxy, "lease = 900")
    proxy:black_hole()
    assert(rival:acquire("door", { wait = "20s" }))
    assert.is_false(lock:is_held())
    engines.await_event(engine, events, "lost")
    proxy:heal()
    assert(engine:try "window")
    assert.same({ "at_risk unreachable", "lost unreachable" }, events)
    assert.equal("lost", outcome(lock:release()))
  end)

  it("counts the deadline from the request, however late the reply", function()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy)
    proxy:delay(300, "replies")
    local lock = assert(engine:acquire("door", { lease = 2000 }))
    local ttl_ms = redis:call("PTTL", "door")
    assert.is_true(lock:lease_left_ms() <= ttl_ms - 20)
  end)

  it("is right about the lock straight after the process was stopped", function()
    local child = support.spawn_lua([[
      local policy = "return { lease = 500 }"
      local engine = require("leasedog").connect { url = arg[1], policy_source = policy }
      local lock = engine:acquire "door"
      print "holding"
      io.read()
      print(lock:is_held())
    ]], { args = { redis.url }, stdin = true })
    child:expect "holding"
    child:pause()
    local lock = assert(rival:acquire("door", { wait = "20s" }))
    child:write "\n"
    child:resume()
    assert.equal("holding\nfalse\n", child:succeed())
    assert(lock:release { wait = true })
  end)

  it("notices a deleted key at the next renewal, and does not create it again", function()
    local engine, _, events = hold(redis, QUICK_RENEWAL)
    redis:call("DEL", "door")
    engines.await_event(engine, events, "lost deleted")
    assert.equal(0, redis:call("EXISTS", "door"))
  end)

  it("notices a key that another holds, and does not prolong it", function()
    local engine, _, events = hold(redis, "lease = 10000, renew_ratio = 0.05")
    local takeover = "redis.call('DEL', 'door') redis.call('HSET', 'door', 'other', 1)"
    redis:call("EVAL", takeover .. "redis.call('PEXPIRE', 'door', 5000)", 0)
    local expiry_ms = redis:call("PEXPIRETIME", "door")
    engines.await_event(engine, events, "lost taken")
    assert.equal(expiry_ms, redis:call("PEXPIRETIME", "door"))
  end)

  for what, lease in pairs { ["a watchdog's"] = false, ["a fixed"] = "1h" } do
    for grace, ending in pairs { auto = "recovered restored", ["0"] = "lost deleted" } do
      it(("checks %s lease once it has reconnected, at grace %s"):format(what, grace), function()
        local target = { url = redis.url .. "?restart_grace=" .. grace }
        local engine = engines.connect(target, "lease = '1h'")
        local _, events = engines.hold(engine, "door", { lease = lease or nil })
        redis:call("CLIENT", "KILL", "TYPE", "normal")
        engines.await_event(engine, events, "recovered")
        redis:restart()
        engines.await_event(engine, events, ending)
        local at_risk = "at_risk unreachable"
        assert.same({ at_risk, "recovered", at_risk, ending }, events)
      end)
    end
  end

  it("tells the holder of a forced release at once, and wakes waiters", function()
    local engine, lock, events = hold(redis, "lease = '1h'")
    local waiter = engines.start_waiting(rival, "door")
    support.wait_until(function()
      return #redis:call("PUBSUB", "CHANNELS", engines.OWN_CHANNELS) == 2
    end, "both engines to subscribe")
    engines.await_subscribers(redis, "door", 1)
    assert.equal("busy", outcome(rival:force_release("door", { token = lock:token_number() - 1 })))
    assert(rival:force_release "door")
    engines.await_event(engine, events, "lost forced")
    assert.is_true(waiter.answer():token_number() > lock:token_number())
  end)

  it("warns of eviction, and reports an evicted key as a loss", function()
    redis:call("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
    local warnings, options = {}, {}
    function options.log(notice, message)
      warnings[#warnings + 1] = notice == "warning" and message or nil
    end
    local engine = engines.connect(redis, QUICK_RENEWAL, options)
    local _, events = engines.hold(engine, "door")
    engines.await_event(engine, warnings, "volatile-lru")
    redis:call("CONFIG", "SET", "maxmemory", 1)
    engines.await_event(engine, events, "lost deleted")
  end)

  it("keeps and releases locks on a full server, and calls a refusal unavailable", function()
    local engine, lock = hold(redis, QUICK_RENEWAL)
    redis:call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", 1)
    local _, refusal, detail = engine:try "window"
    assert.equal("unavailable", refusal)
    assert.matches("OOM", detail)
    engines.await_renewals(redis, "door", 3)
    assert(lock:release { wait = "20s" })
    local waiter = engines.start_waiting(engine, "window")
    redis:call("CONFIG", "SET", "maxmemory", 0)
    assert(waiter.answer())
  end)

  it("calls a server that cannot save unavailable", function()
    assert(require("luv").fs_mkdir(redis.dir .. "/dump.rdb", 448))
    redis:call("CONFIG", "SET", "save", "3600 1")
    redis:call "BGSAVE"
    support.wait_until(function()
      return redis:info "rdb_last_bgsave_status" == "err"
    end, "the save to fail")
    local _, refusal, detail = rival:try "door"
    assert.equal("unavailable", refusal)
    assert.matches("MISCONF", detail)
  end)

  it("reports a forward step of Redis's clock as a loss, and outlives a step back", function()
    local engine, lock, events = hold(redis, QUICK_RENEWAL)
    clock:step(-300)
    engines.await_calls(redis, "hexists", 2)
    assert.is_true(lock:is_held())
    clock:step(600)
    engines.await_event(engine, events, "lost deleted")
    assert.equal("lost", outcome(lock:release { wait = true }))
  end)

  it("is untouched by steps of the client's wall clock", function()
    local own_clock = support.new_wall_clock()
    local child = support.spawn_lua([[
      local policy = "return { lease = 2000, renew_ratio = 0.1 }"
      local engine = require("leasedog").connect { url = arg[1], policy_source = policy }
      print(engine:with_lock("door", function() print "holding" io.read() end))
    ]], { args = { redis.url }, env = own_clock.env, stdin = true })
    child:expect "holding"
    for _, step_s in ipairs { 300, -600 } do
      own_clock:step(step_s)
      engines.await_renewals(redis, "door", 3)
    end
    child:write "\n"
    assert.equal("holding\ntrue\n", child:succeed())
  end)
end)
