local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, against, probe, release = fixture.as, fixture.against, fixture.probe, fixture.release

for _, kind in ipairs(fixture.KINDS) do
  describe("a request for the kind " .. kind, function()
    local redis, theirs

    before_each(function()
      redis = support.start_redis()
      theirs = engines.connect(redis)
      probe(theirs, "warm-up", as(kind))
    end)

    it("takes effect once when its reply is lost", function()
      local proxy = support.start_proxy(redis)
      local mine = engines.connect(proxy)
      probe(mine, "warm-up", as(kind))
      proxy:on_request { match = "door", cut = "replies" }
      local lock = engines.hold(mine, "door", as(kind))
      assert.equal(1, #theirs:inspect("door").holders)
      proxy:on_request { match = "door", cut = "replies" }
      lock:release()
      local successor = engines.hold(theirs, "door", against(kind))
      mine:close()
      assert.equal(2, proxy:hits())
      assert.equal("busy", (probe(theirs, "door", as(kind))))
      release(successor)
      assert.same({}, redis:lock_keys())
    end)

    it("harms no later holder when it arrives again, late", function()
      local stop_recording = fixture.record_calls(redis)
      local mine = engines.connect(redis, "lease = 1000, renew_ratio = 0.1")
      local lock = engines.hold(mine, "door", as(kind))
      engines.await(mine, function()
        return mine:stats().renewals_total > 0
      end, "a renewal")
      release(lock)
      local replay = stop_recording()
      local successor = engines.hold(theirs, "door", against(kind, { lease = "1 min" }))
      replay()
      local holders = theirs:inspect("door").holders
      assert.is_true(#holders == 1 and holders[1].lease_left_ms > 30000)
      assert.equal("busy", (probe(mine, "door", as(kind))))
      release(successor)
    end)

    it("does not shorten a lease when it arrives late", function()
      local stop_recording = fixture.record_calls(redis)
      local mine = engines.connect(redis)
      engines.hold(mine, "door", as(kind, { owner = "me", lease = "10s" }))
      local replay = stop_recording()
      engines.hold(mine, "door", as(kind, { owner = "me", lease = "1h" }))
      replay()
      local status = theirs:inspect "door"
      assert.is_true(#status.holders == 1 and status.holders[1].lease_left_ms > 60000)
      assert.is_true(kind == "permit" or status.lease_left_ms > 60000)
    end)
  end)
end
