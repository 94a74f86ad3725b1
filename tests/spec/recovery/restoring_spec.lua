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
    holder, rival = engines.connect(redis), engines.connect(redis)
  end)

  for name, forget in pairs(FORGETTINGS) do
    it("keeps every kind of lock, with its token, through " .. name, function()
      local held = {}
      for kind in pairs(KINDS) do
        local lock, events = engines.hold(holder, kind, options_for(kind, { label = "mine" }))
        held[kind] = { lock = lock, events = events, token = lock.token }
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
        assert.equal(each.token, each.lock.token)
        assert.equal("ok", outcome(each.lock:release { wait = true }))
        assert.is_true(assert(rival:try(kind, options_for(other))).token > each.token)
      end
    end)

    it("reports a release as done, just after " .. name, function()
      local lock = engines.hold(holder, "door")
      forget(redis)
      assert.equal("ok", outcome(lock:release { wait = true, cooldown = "1m" }))
      assert.equal("timeout", outcome(rival:acquire("door", { wait = "3s" })))
    end)
  end

  it("names a holder that is missing, and waits for its lease", function()
    local proxy = support.start_proxy(redis)
    local lock = engines.hold(engines.connect(proxy, "lease = 4000"), "door")
    assert.equal("busy", outcome(rival:try "door"))
    support.wait_until(function()
      return redis:call("HLEN", "leasedog:tokens:era:roster") == 2
    end, "the holder to be on the roster")
    local fresh = engines.connect(redis)
    assert.equal("busy", outcome(fresh:try "door"))
    proxy:black_hole()
    redis:restart()
    support.wait_until(function()
      local _, _, detail = fresh:try "door"
      return detail:find "is recovering.*pid %d+ on ", detail
    end, "the holder to be missed")
    assert(rival:acquire("door", { wait = "20s" }))
    assert.is_false(lock:is_held())
  end)

  it("lets a try sit out the gate of a new server", function()
    assert(engines.connect(support.start_redis { no_era = true }):try "door")
  end)

  it("still loses a lock whose key alone is deleted", function()
    local engine = engines.connect(redis, "lease = 2000, renew_ratio = 0.1")
    local _, events = engines.hold(engine, "door")
    redis:call("DEL", "door")
    engines.await_event(engine, events, "lost")
    assert.same({ "lost deleted" }, events)
  end)
end)
