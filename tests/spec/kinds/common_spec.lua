local cli = require "support.cli"
local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, against, probe, release = fixture.as, fixture.against, fixture.probe, fixture.release

for _, kind in ipairs(fixture.KINDS) do
  describe("the kind " .. kind, function()
    local redis, mine, theirs

    before_each(function()
      redis = support.start_redis { expect_clean = true }
      mine, theirs = engines.connect(redis), engines.connect(redis, engines.NO_POLLING)
    end)

    it("is taken and freed again and again, with rising tokens", function()
      local last_token = 0
      for _ = 1, 3 do
        local lock = assert(mine:acquire("door", as(kind)))
        assert.is_true(lock:is_held())
        assert.is_true(lock:token_number() > last_token)
        assert.equal("held", theirs:inspect("door").state)
        assert.equal("busy", (probe(theirs, "door", against(kind))))
        last_token = lock:token_number()
        release(lock)
        assert.is_false(lock:is_held())
        assert.equal("not_held", engines.outcome(lock:release()))
        assert.equal("ok", (probe(theirs, "door", against(kind))))
      end
    end)

    it("is re-entered by its owner, and free after the last release", function()
      local outer = assert(mine:acquire("door", as(kind, { owner = "me" })))
      local inner = assert(mine:acquire("door", as(kind, { owner = "me" })))
      assert.equal(outer:token(), inner:token())
      release(outer)
      assert.equal("busy", (probe(theirs, "door", against(kind))))
      release(inner)
      assert.equal("ok", (probe(theirs, "door", against(kind))))
    end)

    it("is not cut short by a nested hold with a shorter lease", function()
      local outer = assert(mine:acquire("door", as(kind, { owner = "me", lease = "1 min" })))
      local _, events = engines.hold(mine, "door", as(kind, { owner = "me", lease = 100 }))
      engines.await_event(mine, events, "lost expired")
      assert.equal(
        "timeout",
        engines.outcome(theirs:acquire("door", against(kind, { wait = 100 })))
      )
      assert.is_true(theirs:inspect("door").holders[1].lease_left_ms > 30000)
      release(outer)
    end)

    it("refuses a second hold in one script at once, and keeps the first", function()
      local lock = assert(mine:acquire("door", as(kind)))
      assert.equal("invalid", engines.outcome(mine:acquire("door", against(kind))))
      assert.is_true(lock:is_held())
      release(lock)
    end)

    it("goes to a waiter on release", function()
      local lock = assert(mine:acquire("door", as(kind)))
      local waiter = engines.start_waiting(theirs, "door", against(kind))
      support.wait_until(function()
        return mine:inspect("door").waiting == 1
      end, "the waiter")
      release(lock)
      assert.is_true(assert(waiter.answer()):token_number() > lock:token_number())
    end)

    it("goes to a waiter when a fixed lease ends, which the late release leaves alone", function()
      local lock = assert(mine:acquire("door", as(kind, { lease = 300 })))
      local successor = assert(theirs:acquire("door", against(kind, { wait = 20000 })))
      assert.is_false(lock:is_held())
      assert.equal("lost", engines.outcome(lock:release { wait = 20000 }))
      release(successor)
    end)

    it("times out no sooner than asked, and leaves nothing behind", function()
      local lock = assert(mine:acquire("door", as(kind)))
      local started_ms = support.now_ms()
      assert.equal(
        "timeout",
        engines.outcome(theirs:acquire("door", against(kind, { wait = 150 })))
      )
      assert.is_true(support.now_ms() - started_ms >= 150)
      theirs:close()
      release(lock)
      assert.equal("ok", (probe(mine, "door", as(kind))))
    end)

    it("is shown, listed and forced, and its holder is told", function()
      local lock, events = engines.hold(mine, "door", as(kind, { label = "nightly" }))
      local status = theirs:list()[1]
      assert.same({ "door", kind == "fair" and "exclusive" or kind }, { status.name, status.kind })
      if kind ~= "permit" then -- its form has room for neither
        assert.same(
          { "nightly", lock:token() },
          { status.holders[1].label, status.holders[1].token }
        )
      end
      fixture.await_listening_for_force(redis)
      assert(theirs:force_release "door")
      engines.await_event(mine, events, "lost forced")
      assert.equal("ok", (probe(theirs, "door", against(kind))))
    end)

    it("stays taken during a cooldown, even after the engine closes", function()
      local lock = assert(mine:acquire("door", as(kind)))
      assert(lock:release { cooldown = "1 min", wait = 20000 })
      mine:close()
      assert.equal("busy", (probe(theirs, "door", against(kind))))
      assert.equal("cooldown", theirs:inspect("door").state)
      assert(theirs:force_release "door")
    end)

    it("goes to a waiter when a cooldown ends", function()
      local lock = assert(mine:acquire("door", as(kind)))
      local waiter = engines.start_waiting(theirs, "door", against(kind))
      local started_ms = support.now_ms()
      lock:release { cooldown = 200 }
      assert(waiter.answer())
      assert.is_true(support.now_ms() - started_ms >= 195)
    end)

    it("is held by `run` for as long as its command lasts", function()
      local total = kind == "permit" and "--permits=1" or "--wait=20"
      local holder = cli.hold(redis, { "--kind", kind, total, "door" })
      assert.equal("busy", (probe(theirs, "door", against(kind))))
      holder:close_stdin()
      holder:succeed()
      assert.equal("ok", (probe(theirs, "door", against(kind))))
    end)

    it("lets many tasks in several engines take turns, one at a time", function()
      local inside_count, last_token = 0, 0
      local function request()
        return "door", against(kind)
      end
      fixture.take_turns({ mine, theirs }, 5, 5, request, function(lock, engine)
        inside_count = inside_count + 1
        assert(inside_count == 1 and lock:token_number() > last_token)
        last_token = lock:token_number()
        engine:sleep(1)
        inside_count = inside_count - 1
      end)
    end)
  end)
end
