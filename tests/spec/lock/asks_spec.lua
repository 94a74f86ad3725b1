local support = require "support"
local deployments = require "support.deployments"
local engines = require "support.engines"
local quorum = require "support.quorum"

local ASKER = 'assert(require("leasedog").connect(arg[1]):acquire("door", { ask = true }))'

-- Returns the lock, and a list that collects the labels of those who ask for it.
local function hold(engine, options)
  local labels = {}
  options = options or {}
  options.wait = "20s"
  function options.on_asked(_, label)
    table.insert(labels, label or "no label")
  end
  return assert(engine:acquire("door", options)), labels
end

local function await_asks(engine, labels, count)
  engines.await(engine, function()
    return #labels >= count
  end, count .. " asks")
end

local function ask(engine, label, kind)
  return engines.start_waiting(engine, "door", { ask = true, label = label, kind = kind })
end

describe("an ask", function()
  local STARTS = {
    { "one server", support.start_redis },
    { "a cluster", deployments.start_cluster },
    { "a quorum", quorum.start },
  }
  for _, start in ipairs(STARTS) do
    it("gets the lock ahead of earlier waiters, on " .. start[1], function()
      local target = start[2]()
      local holder = engines.connect(target)
      local lock, labels = hold(holder)
      local rival = engines.start_waiting(engines.connect(target, "retry_interval = 10"), "door")
      local first = ask(engines.connect(target, engines.NO_POLLING), "zone 7")
      await_asks(holder, labels, 1)
      local second = ask(engines.connect(target, engines.NO_POLLING), "zone 8")
      await_asks(holder, labels, 2)
      assert.is_true(lock:yield { wait = true })
      local heir = assert(first.answer())
      assert.is_true(heir:token_number() > lock:token_number())
      assert.same({ "zone 7", "zone 8" }, labels)
      assert.is_true(heir:yield { wait = true })
      assert.is_true(assert(second.answer()):yield { wait = true })
      assert(rival.answer())
    end)
  end

  describe("on one server", function()
    local redis, holder

    before_each(function()
      redis = support.start_redis()
      holder = engines.connect(redis)
    end)

    it("is ignored by a holder whose release is on its way", function()
      local proxy = support.start_proxy(redis)
      local slow, bell_asks = engines.connect(proxy), {}
      local lock, labels = hold(slow)
      assert(slow:acquire("bell", {
        on_asked = function()
          table.insert(bell_asks, true)
        end,
      }))
      local function ask_for_both()
        for _, name in ipairs { "door", "bell" } do
          assert.equal("busy", engines.outcome(holder:try(name, { ask = true })))
        end
      end
      engines.await(slow, function()
        ask_for_both()
        return labels[1] and bell_asks[1]
      end, "the holder to listen")
      assert(lock:eval "return 1")
      slow:dispatch(math.huge)
      proxy:black_hole "requests"
      assert(lock:eval("return 1", nil, nil, function() end)) -- the release waits for this
      lock:release()
      local ask_count, bell_count = #labels, #bell_asks
      ask_for_both()
      await_asks(slow, bell_asks, bell_count + 1)
      proxy:heal()
      assert(holder:acquire("door", { wait = "20s" }))
      engines.warm_up(slow) -- this would get, or trip over, a second end of the same request
      assert.equal(ask_count, #labels)
      assert.equal(1, #slow:held())
    end)

    it("never frees the name, and leaves no key", function()
      local lock, labels = hold(holder, { kind = "leader" })
      local asker = ask(engines.connect(redis), "next", "leader")
      await_asks(holder, labels, 1)
      local read = redis:monitor()
      lock:yield()
      local heir = assert(asker.answer())
      for _, command in ipairs(read()) do
        assert.are_not.same({ "PUBLISH", engines.channel_of "door", "0" }, { unpack(command) })
      end
      assert.equal("next", holder:inspect("door").holders[1].label)
      assert.is_true(heir:lease_left_ms() > 20000 and redis:call("PTTL", "door") > 20000)
      assert.is_true(heir:release { wait = true })
      assert.same({}, redis:lock_keys())
    end)

    it("reaches a holder in the same engine, past its other waiters", function()
      local lock, labels = hold(holder)
      local plain = engines.start_waiting(holder, "door")
      local asker = ask(holder)
      await_asks(holder, labels, 1)
      assert.same({ "no label" }, labels)
      lock:yield()
      assert(asker.answer()):release()
      assert(plain.answer())
    end)

    it("is made by an engine's next asker, though a plain waiter came between", function()
      local lock, labels = hold(holder)
      local engine, heirs_labels = engines.connect(redis), {}
      local heir = engines.start_waiting(engine, "door", {
        ask = true,
        on_asked = function(_, label)
          table.insert(heirs_labels, label)
        end,
      })
      local plain = engines.start_waiting(engine, "door")
      local second = ask(engine, "second")
      await_asks(holder, labels, 1)
      lock:yield()
      lock = assert(heir.answer())
      await_asks(engine, heirs_labels, 1)
      assert.same({ "second" }, heirs_labels)
      lock:yield()
      assert(second.answer()):release()
      assert(plain.answer())
    end)

    it("is heard once by each holder in turn", function()
      local lock, labels = hold(holder)
      local next_holder, next_labels = engines.connect(redis), {}
      local ahead = engines.start_waiting(next_holder, "door", {
        on_asked = function(_, label)
          table.insert(next_labels, label)
        end,
      })
      engines.await_subscribers(redis, "door", 1)
      ask(engines.connect(redis, "retry_interval = 10"), "a\nb\27[2J")
      engines.await_calls(redis, "publish", 5)
      await_asks(holder, labels, 1)
      lock:release()
      assert(ahead.answer())
      await_asks(next_holder, next_labels, 1)
      assert.same({ { "a\nb\27[2J" }, { "a\nb\27[2J" } }, { labels, next_labels })
    end)

    it("is not yielded to once it has given up, or its process has ended", function()
      local lock, labels = hold(holder)
      local other = engines.connect(redis)
      assert.equal("busy", engines.outcome(other:try("door", { ask = true, label = "try" })))
      await_asks(holder, labels, 1)
      local gone = ask(other, "cancelled")
      await_asks(holder, labels, 2)
      gone.pending:cancel()
      other:close()
      local child = support.spawn_lua(ASKER, { args = { redis.url } })
      await_asks(holder, labels, 3)
      child:kill()
      engines.await_subscribers(redis, "door", 0)
      assert.is_true(lock:yield { wait = true })
      assert.equal(0, redis:call("EXISTS", "door"))
    end)

    it("comes with a renewal if there is no pub/sub", function()
      redis:call("ACL", "SETUSER", "ann", "on", ">ann", "~*", "+@all", "-@pubsub")
      local function connect()
        local login = { username = "ann", password = "ann", log = false }
        return engines.connect(redis, "lease = 3000, renew_ratio = 0.1, retry_interval = 50", login)
      end
      local deaf = connect()
      local lock, labels = hold(deaf)
      local asker = ask(connect(), "zone 7")
      await_asks(deaf, labels, 1)
      assert.is_true(lock:yield { wait = true })
      assert.equal(1, redis:call("EXISTS", "door"))
      assert(asker.answer())
      assert.same({ "zone 7" }, labels)
    end)

    it("is still yielded to after the server has been full", function()
      local lock, labels = hold(holder)
      local rival = engines.start_waiting(engines.connect(redis, "retry_interval = 10"), "door")
      engines.await_subscribers(redis, "door", 1)
      local asker = ask(engines.connect(redis, "retry_interval = 10"), "next")
      await_asks(holder, labels, 1)
      redis:call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", 1)
      engines.await_calls(redis, "pttl", 20)
      redis:call("CONFIG", "SET", "maxmemory", 0)
      assert.is_true(lock:yield { wait = true })
      local heir = assert(asker.answer())
      assert(heir:release { wait = true })
      assert(assert(rival.answer()):release { wait = true })
      support.wait_until(function()
        return #redis:call("KEYS", "leasedog:tokens:[lw]*") == 0
      end, "the line to go", 10000)
    end)

    it("is refused for other kinds and for groups", function()
      local _, outcome, detail = holder:acquire("door", { ask = true, kind = "read" })
      assert.equal("invalid", outcome)
      assert.matches("only exclusive and leader", detail)
      assert.matches("singly", select(3, holder:acquire({ "a", "b" }, { on_asked = print })))
    end)

    it("leaves a yield of a lost lock as lost", function()
      local lock = hold(holder)
      redis:call("DEL", "door")
      assert.equal("lost", engines.outcome(lock:yield { wait = true }))
    end)
  end)
end)
