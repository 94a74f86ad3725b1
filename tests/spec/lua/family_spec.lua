local engines = require "support.engines"
local fixture = require "spec.lua.fixture"
local support = require "support"

local outcome = fixture.outcome

describe("the lock family from Lua", function()
  local redis, engine, rival

  before_each(function()
    redis = support.start_redis()
    engine, rival = engines.connect(redis), engines.connect(redis)
  end)

  for _, kind in ipairs { "exclusive", "fenced", "fair", "write", "leader" } do
    it("gives kind " .. kind .. " one holder at a time", function()
      local lock = assert(engine:acquire("door", { kind = kind }))
      assert.equal("busy", outcome(rival:try("door", { kind = kind })))
      lock:release()
      local next_lock = assert(rival:acquire("door", { kind = kind }))
      assert.is_true(next_lock:token_number() > lock:token_number())
    end)
  end

  it("lets a script read twice, but not wait to write", function()
    assert(engine:acquire("page", { kind = "read" }))
    assert(engine:acquire("page", { kind = "read" }))
    assert.equal("invalid", outcome(engine:acquire("page", { kind = "write" })))
    assert.equal("busy", outcome(rival:try("page", { kind = "write" })))
  end)

  it("lets a script take every permit, but not wait for one more", function()
    local options, permits = { kind = "permit", permits = 3 }, {}
    for index = 1, 3 do
      permits[index] = assert(engine:acquire("gpu", options))
    end
    assert.equal("invalid", outcome(engine:acquire("gpu", options)))
    assert.equal("busy", outcome(rival:try("gpu", options)))
    permits[2]:release()
    assert(engine:acquire("gpu", options))
  end)

  it("counts an owner's re-entered permit once", function()
    for _ = 1, 2 do
      assert(engine:acquire("gpu", { kind = "permit", permits = 2, owner = "me" }))
    end
    assert(engine:acquire("gpu", { kind = "permit", permits = 2 }))
    assert.equal("invalid", outcome(engine:acquire("gpu", { kind = "permit", permits = 2 })))
    assert(engine:acquire("gpu", { kind = "permit", permits = 2, owner = "me" }))
  end)

  it("does not let a script wait to read behind its own write, whatever else it reads", function()
    assert(engine:acquire("page", { kind = "write", owner = "me" }))
    for _ = 1, 20 do
      assert(engine:acquire("page", { kind = "read", owner = "me" }))
      assert.equal("invalid", outcome(engine:acquire("page", { kind = "read", wait = 100 })))
    end
  end)

  it("forces a semaphore by its total", function()
    assert(rival:acquire("gpu", { kind = "permit", permits = 1 }))
    assert(engine:force_release("gpu", { permits = 1 }))
    assert(engine:try("gpu", { kind = "permit", permits = 1 }))
  end)

  it("takes several names or none", function()
    local blocker = assert(rival:acquire "b")
    assert.equal("busy", outcome(engine:try { "a", "b" }))
    engines.await_free(redis, "a")
    blocker:release()
    local lock = assert(engine:acquire { "b", "a" })
    assert.same({ "b", lock:token "b" }, { lock:name(), lock:token() })
    assert.equal(engine:inspect("a").holders[1].token, lock:token "a")
    assert.is_nil(lock:token "c")
    assert.equal("invalid", outcome(engine:acquire "a"))
  end)

  it("waits for a release without acquiring", function()
    local lock, woken = assert(rival:acquire "fill"), 0
    assert.equal("timeout", outcome(engine:wait_for_release("fill", { wait = 30 })))
    for _ = 1, 5 do
      engine:spawn(function()
        assert(engine:wait_for_release "fill")
        woken = woken + 1
      end)
    end
    engine:sleep(20)
    assert.equal(0, woken)
    lock:release()
    engine:run()
    assert.same({ 5, 0 }, { woken, redis:call("EXISTS", "fill") })
  end)

  it("counts a latch down", function()
    local latch = engine:latch "ready"
    assert.equal(2, latch:set(2))
    assert.equal("busy", outcome(latch:set(5)))
    assert.equal("invalid", outcome(latch:set(1.5)))
    assert.equal(1, rival:latch("ready"):count_down())
    assert.equal(1, latch:count())
    assert.equal("timeout", outcome(latch:wait { wait = 30 }))
    engine:spawn(latch.count_down, latch)
    assert.is_true(latch:wait())
    assert.equal("not_held", outcome(latch:delete()))
  end)

  it("elects a leader, who can be read and observed", function()
    local seen = {}
    local function see(count)
      engines.await(engine, function()
        return #seen == count, table.concat(seen, " ")
      end)
    end
    assert.equal("not_held", outcome(engine:leader "zone"))
    local observer = assert(engine:observe("zone", function(leader, why)
      table.insert(seen, leader and leader.value or why)
    end))
    see(1)
    local term = assert(rival:campaign("zone", "first"))
    see(2)
    assert.equal(term:token(), engine:leader("zone").token)
    assert.equal(term:token(), engine:wait_for_change("zone", nil))
    assert.equal("busy", outcome(engine:campaign("zone", "second", { wait = 0 })))
    term:resign()
    see(3)
    assert(engine:campaign("zone", "second"))
    see(4)
    observer:cancel()
    engine:run()
    assert.same({ "not_held", "first", "not_held", "second" }, seen)
  end)

  it("does not spin while it observes a name that has no single holder", function()
    assert(rival:acquire("zone", { kind = "read" }))
    engine:observe("zone", function() end)
    redis:ignore_era_checks()
    engine:sleep(300)
    assert.is_true(redis:calls "evalsha" < 15)
  end)

  it("keeps observing through a restart of Redis", function()
    local latest
    engine:observe("zone", function(leader, why)
      latest = leader and leader.value or why
    end)
    redis:restart()
    assert(rival:campaign("zone", "after"))
    engines.await(engine, function()
      return latest == "after", latest
    end)
    engine:close()
    assert.equal("closed", latest)
  end)
end)
