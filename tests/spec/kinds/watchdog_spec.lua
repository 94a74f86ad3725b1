local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, against, probe = fixture.as, fixture.against, fixture.probe

-- Every kind at once, each under its own name, so that their leases run side by side.
describe("the watchdog of every kind", function()
  local redis, mine, theirs

  local function hold_all(engine)
    local locks, events = {}, {}
    for _, kind in ipairs(fixture.KINDS) do
      locks[kind], events[kind] = engines.hold(engine, kind, as(kind))
    end
    return locks, events
  end

  local function assert_renewed(locks)
    support.sleep(2200)
    for kind, lock in pairs(locks) do
      assert.equal("busy", (probe(theirs, kind, against(kind))), kind)
      fixture.release(lock)
    end
  end

  before_each(function()
    redis = support.start_redis()
    mine, theirs = engines.connect(redis, "lease = 1000"), engines.connect(redis)
  end)

  local function assert_stopped()
    assert.same({}, redis:lock_keys())
    local monitor = redis:monitor_locks()
    support.sleep(700)
    for _, command in ipairs(monitor()) do
      assert.is_nil(command[1]:find "^EVAL", command.line)
    end
  end

  it("goes on renewing through a restart, and stops with the release", function()
    local engine = engines.connect(redis, "lease = 3000")
    local locks, events = hold_all(engine)
    redis:restart()
    for kind in pairs(locks) do
      engines.await_event(engine, events[kind], "recovered restored")
    end
    support.sleep(1000) -- so that a whole lease passes before the probes
    assert_renewed(locks)
    assert_stopped()
  end)

  it("reports a restart as a loss with restart_grace=0, and renews the next hold", function()
    local engine = engines.connect({ url = redis.url .. "?restart_grace=0" }, "lease = 1000")
    local locks, events = hold_all(engine)
    redis:restart()
    for kind, lock in pairs(locks) do
      engines.await_event(engine, events[kind], "lost")
      assert.equal("lost", engines.outcome(lock:release()))
    end
    assert_renewed((hold_all(engine)))
    assert_stopped()
  end)

  it("dies with its process, which frees the lock", function()
    local child = fixture.spawn(
      redis,
      [[for _, kind in ipairs { "exclusive", "fenced", "fair", "read", "write", "permit" } do
        assert(engine:acquire(kind, { kind = kind, permits = kind == "permit" and 1 or nil }))
      end]]
    )
    child:kill()
    for _, kind in ipairs(fixture.KINDS) do
      assert(theirs:acquire(kind, against(kind, { wait = 20000 })))
    end
  end)

  it("works for a user who is denied TIME and pub/sub", function()
    redis:call("ACL", "SETUSER", "default", "-time", "-@pubsub")
    assert_renewed((hold_all(engines.connect(redis, "lease = 1000"))))
  end)

  it("says unavailable, not busy, when Redis is down", function()
    redis:stop()
    for _, kind in ipairs(fixture.KINDS) do
      assert.equal("unavailable", engines.outcome(mine:acquire(kind, as(kind, { wait = 100 }))))
    end
    assert.equal("unavailable", engines.outcome(mine:acquire({ "a", "b" }, { wait = 100 })))
  end)
end)
