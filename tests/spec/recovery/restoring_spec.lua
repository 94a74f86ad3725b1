local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

local FORGETTINGS = {
  ["an empty restart"] = function(redis)
    redis:restart()
  end,
  ["a flush"] = function(redis)
    redis:call "FLUSHALL"
  end,
}

local KINDS = {
  exclusive = {},
  fair = { kind = "fair" },
  fenced = { kind = "fenced" },
  read = { kind = "read" },
  write = { kind = "write" },
  permit = { kind = "permit", permits = 1 },
}

local function options_for(kind, extra)
  local options = {}
  for _, source in ipairs { KINDS[kind], extra or {} } do
    for name, value in pairs(source) do
      options[name] = value
    end
  end
  return options
end

describe("when Redis forgets", function()
  local redis, holder, rival

  before_each(function()
    redis = support.start_redis()
    holder = engines.connect(redis, nil, { log = false })
    rival = engines.connect(redis, nil, { log = false })
  end)

  for name, forget in pairs(FORGETTINGS) do
    it("keeps every kind of lock, with its token, through " .. name, function()
      local held = {}
      for kind in pairs(KINDS) do
        local lock, events = engines.hold(holder, kind, options_for(kind, { label = "mine" }))
        held[kind] = { lock = lock, events = events, token = lock:token() }
      end
      forget(redis)
      for kind, each in pairs(held) do
        local other = kind == "read" and "write" or kind
        support.wait_until(function()
          local result, detail = outcome(rival:try(kind, options_for(other)))
          assert.not_equal("ok", result)
          return result == "busy", detail
        end, "the gate to open")
        engines.await_event(holder, each.events, "recovered")
        assert.same({ "at_risk unreachable", "recovered restored" }, each.events)
        assert.is_true(each.lock:is_held())
        assert.equal(each.token, each.lock:token())
        assert.equal("ok", outcome(each.lock:release { wait = true }))
        assert.is_true(assert(rival:try(kind, options_for(other))):token() > each.token)
      end
    end)

    it("reports a release as done, just after " .. name, function()
      local lock = engines.hold(holder, "door")
      forget(redis)
      assert.equal("ok", outcome(lock:release { wait = true, cooldown = "1m" }))
      assert.equal("timeout", outcome(rival:acquire("door", { wait = "3s" })))
    end)
  end

  it("removes the released locks that a snapshot brings back, for a higher token", function()
    local stale, held = {}, {}
    for kind in pairs(KINDS) do
      stale[kind] = engines.hold(rival, kind, options_for(kind == "read" and "write" or kind))
    end
    redis:call "SAVE"
    for kind in pairs(KINDS) do
      assert(stale[kind]:release { wait = true })
      held[kind] = { engines.hold(holder, kind, options_for(kind)) }
    end
    redis:restart()
    for kind, each in pairs(held) do
      engines.await_event(holder, each[2], "recovered restored")
      assert.equal("ok", outcome(each[1]:release { wait = true }))
      if kind ~= "permit" then -- the stale permit has to lapse
        local later = assert(rival:acquire(kind, options_for(kind, { wait = "9s" })))
        assert.is_true(later:token() > each[1]:token())
      end
    end
    assert.equal("0", redis:call("GET", "permit"))
  end)

  it("puts back a label, and only what is left of a fixed lease", function()
    local lock, events = engines.hold(holder, "door", { lease = "1m", label = "night shift" })
    local before = redis:call("HGETALL", "door")
    redis:call "FLUSHALL"
    engines.await_event(holder, events, "recovered")
    assert.same(before, redis:call("HGETALL", "door"))
    local ttl_ms = redis:call("PTTL", "door")
    assert.is_true(lock:lease_left_ms() < ttl_ms and ttl_ms < 60000)
  end)

  it("puts back a permit whose holder never gave the total", function()
    assert(rival:acquire("pool", { kind = "permit", permits = 3 })):release { wait = true }
    local _, events = engines.hold(holder, "pool", { kind = "permit" })
    redis:call "FLUSHALL"
    engines.await_event(holder, events, "recovered restored")
    assert.equal("2", redis:call("GET", "pool"))
  end)

  it("puts back a writer together with its own reader, and lets its owner re-enter", function()
    local _, written = engines.hold(holder, "book", { kind = "write", owner = "me" })
    local _, read = engines.hold(holder, "book", { kind = "read", owner = "me" })
    redis:call "FLUSHALL"
    assert(holder:acquire("book", { kind = "write", owner = "me", lease = "5m", wait = "9s" }))
    engines.await_event(holder, written, "recovered restored")
    engines.await_event(holder, read, "recovered restored")
    assert.same({ "write", 3 }, { redis:call("HGET", "book", "mode"), redis:call("HLEN", "book") })
  end)

  it("puts nothing back once the gate has opened", function()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy, "command_timeout = 300")
    local _, events = engines.hold(engine, "door")
    proxy:black_hole()
    redis:restart()
    redis:open_era()
    proxy:heal()
    engines.await_event(engine, events, "lost deleted")
    assert.equal(0, redis:call("EXISTS", "door"))
  end)

  it("still loses a lock whose key alone is deleted", function()
    local engine = engines.connect(redis, "lease = 2000, renew_ratio = 0.1")
    local _, events = engines.hold(engine, "door")
    redis:call("DEL", "door")
    engines.await_event(engine, events, "lost")
    assert.same({ "lost deleted" }, events)
  end)
end)
