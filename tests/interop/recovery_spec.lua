local busted = require "busted"
local engines = require "support.engines"
local stage = require "interop.stage"
local support = require "support"

local outcome = engines.outcome

-- Each primary has an era of its own, so one hash tag keeps all the names on one.
local TAG = "{zone}"

stage.each(busted, "when Redis forgets", function(on)
  -- Java ignores the gate, so it may have held the name between the flush and a restore.
  it("a flush loses locks, instead of restoring them, once an engine has met Java", function()
    local primary = on.redis.servers and on.redis:owner_of(TAG) or on.redis
    local lock, events = engines.hold(on.engine, TAG .. "before")
    primary:call "FLUSHALL"
    engines.await_event(on.engine, events, "recovered")
    assert.same({ "at_risk unreachable", "recovered restored" }, events)
    assert.equal("ok", outcome(lock:release { wait = true }))

    assert.is_true(on.java:call("a", "take", "exclusive", TAG .. "theirs"))
    support.wait_until(function()
      return outcome(on.engine:try(TAG .. "theirs")) == "busy"
    end, "the gate to open, and the engine to meet Java")
    on.java:call("a", "release", "exclusive", TAG .. "theirs")
    support.wait_until(function()
      local era_key = primary:call("KEYS", "leasedog:tokens:er*[a}]")[1]
      return tonumber(primary:call("HGET", era_key, "java_until_ms")) > 0
    end, "the era to say that Java is about")

    local holders = {
      [TAG .. "witness"] = { engine = on.engine },
      [TAG .. "newcomer"] = { engine = engines.connect(on.redis) },
    }
    for name, holder in pairs(holders) do
      holder.lock, holder.events = engines.hold(holder.engine, name)
    end
    primary:call "FLUSHALL"
    for name, holder in pairs(holders) do
      engines.await_event(holder.engine, holder.events, "lost")
      assert.same({ "at_risk unreachable", "lost deleted" }, holder.events, name)
      assert.is_false(holder.lock:is_held())
      assert.is_true(on.java:call("a", "take", "exclusive", name))
    end
  end)
end)
