local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

local function assert_refused(wanted, words, value, got, detail)
  assert.is_nil(value)
  assert.equal(wanted, got)
  assert.matches(words, detail, 1, true)
end

describe("a ticket", function()
  local redis, first, second, rival

  before_each(function()
    redis = support.start_redis()
    first, second, rival = engines.connect(redis), engines.connect(redis), engines.connect(redis)
  end)

  it("moves a lock with a higher token, and never frees or announces the name", function()
    local lock, events = engines.hold(first, "door", { label = "old" })
    local waiter = engines.start_waiting(rival, "door")
    engines.await_subscribers(redis, "door", 1)
    local published_count = redis:calls "publish"
    local ticket = assert(lock:detach())
    assert.same({ false, "released", {} }, { lock:is_held(), lock:state(), events })
    assert.equal("not_held", outcome(lock:release()))
    assert.equal("busy", outcome(rival:try "door"))
    assert.same({ "ld:detached" }, redis:call("HKEYS", "door"))

    local adopted = assert(second:adopt(ticket, { label = "new", lease = "1m" }))
    assert.same({ "door", "exclusive" }, { adopted:name(), adopted:kind() })
    assert.is_true(adopted:token_number() > lock:token_number())
    assert.equal("new", assert(rival:inspect "door").holders[1].label)
    assert.is_true(redis:call("PTTL", "door") > 50000)
    assert.is_true(redis:calls "publish" - published_count <= 1) -- the adopter joins the roster
    assert.is_nil(waiter.result)
    assert(adopted:release())
    assert.is_true(waiter.answer():token_number() > adopted:token_number())
  end)

  it("works once, also for the same owner, and also after the release", function()
    local ticket = assert(engines.hold(first, "door"):detach())
    local adopted = assert(second:adopt(ticket, { owner = "me" }))
    assert_refused("lost", "has been used", second:adopt(ticket, { owner = "me" }))
    assert_refused("lost", "has been used", second:adopt(ticket, { wait = 0 }))
    assert(adopted:release { wait = true })
    assert_refused("lost", "has been used", first:adopt(ticket))
    assert.equal(0, redis:call("EXISTS", "door"))
  end)

  it("does not open a later reservation of the same name", function()
    local ticket = assert(engines.hold(first, "door"):detach())
    local next_ticket = assert(assert(second:adopt(ticket)):detach())
    assert_refused("lost", "has been used", first:adopt(ticket))
    assert(first:adopt(next_ticket))
  end)

  it("expires after one lease, and the name is then free", function()
    local ticket = assert(engines.hold(first, "door", { lease = 700 }):detach())
    assert.is_true(redis:call("PTTL", "door") <= 700)
    engines.await_free(redis, "door")
    assert_refused("lost", "expired", second:adopt(ticket))
  end)

  it("is refused with its own message if it is bad, and nothing changes", function()
    local ticket = assert(engines.hold(first, "door"):detach())
    for length = 1, #ticket - 1 do
      assert_refused("invalid", "truncated", second:adopt(ticket:sub(1, length)))
    end
    for at = 10, #ticket do
      local other = ticket:sub(at, at) == "1" and "2" or "1"
      local changed = ticket:sub(1, at - 1) .. other .. ticket:sub(at + 1)
      assert_refused("invalid", "malformed", second:adopt(changed))
    end
    assert_refused("invalid", "malformed", second:adopt(ticket .. ticket))
    assert_refused("invalid", "is empty", second:adopt " \n")
    assert_refused("invalid", '"door\\x1b" is not a ticket', second:adopt "door\27")
    assert_refused("invalid", 'for the kind "exclusive"', second:adopt(ticket, { kind = "read" }))
    local prefixed = engines.connect(redis, nil, { prefix = "app:" })
    assert_refused("invalid", "another key prefix", prefixed:adopt(ticket))
    local elsewhere = support.start_redis()
    assert_refused("lost", "another deployment", engines.connect(elsewhere):adopt(ticket))
    assert.equal(0, elsewhere:call("EXISTS", "door"))
    assert(second:adopt(" \t" .. ticket .. "\r\n"))
  end)

  it("carries a name of any bytes as one plain word", function()
    for _, name in ipairs { 'a b.c~"\n\0{é}', ("\255"):rep(1024) } do
      local ticket = assert(engines.hold(first, name):detach())
      assert.matches("^[%w%.:_~-]+$", ticket)
      assert.equal(name, assert(second:adopt(ticket)):name())
    end
  end)

  it("shows in status and list, and force makes it void", function()
    local ticket = assert(engines.hold(first, "door"):detach())
    local status = assert(rival:inspect "door")
    assert.same({ "detached", {} }, { status.state, status.holders })
    assert.is_true(status.lease_left_ms > 20000)
    assert.equal("detached", assert(rival:list())[1].state)
    assert.equal("not_held", outcome(rival:force_release("door", { token = "5" })))
    assert.equal("detached", assert(rival:force_release "door").state)
    assert_refused("lost", "was removed", second:adopt(ticket))
    assert(rival:try "door")
  end)

  it("moves a leader, whose observers hear of both steps", function()
    local seen = {}
    local observer = engines.connect(redis, engines.NO_POLLING)
    local function await_news(news)
      engines.await(observer, function()
        return seen[#seen] == news
      end, news)
    end
    local leader = assert(first:campaign("boss", "old"))
    assert(observer:observe("boss", function(current)
      table.insert(seen, current and current.value or "nobody")
    end))
    await_news "old"
    local ticket = assert(leader:detach())
    await_news "nobody"
    assert.equal("leader", assert(second:adopt(ticket, { label = "new" })):kind())
    await_news "new"
  end)

  it("is not given for other kinds, groups or a re-entered lock, which stay held", function()
    local outer = engines.hold(first, "door", { owner = "me" })
    local inner = engines.hold(first, "door", { owner = "me" })
    for words, lock in pairs {
      ["only exclusive and leader"] = engines.hold(first, "book", { kind = "write" }),
      ["taken together"] = engines.hold(first, { "a", "b" }),
      ["release those first"] = outer,
    } do
      assert_refused("invalid", words, lock:detach())
      assert.equal("held", lock:state())
    end
    assert(inner:release())
    assert(second:adopt(assert(outer:detach())))
  end)

  it("is not given for a lock that has gone", function()
    local lock = engines.hold(first, "door")
    redis:call("DEL", "door")
    assert_refused("lost", "gone from Redis", lock:detach())
    assert.equal(0, redis:call("EXISTS", "door"))
    assert.equal("not_held", outcome(lock:detach()))
  end)

  it("passes over the engine's own waiters, after a hand-over too", function()
    local blocker = engines.hold(rival, "door")
    local waiters = {}
    local ticket, token
    first:acquire_async("door", function(lock)
      lock:release()
    end)
    first:acquire_async("door", function(lock)
      token = lock:token_number()
      lock:detach(function(text)
        ticket = text
      end)
    end)
    waiters[1] = engines.start_waiting(first, "door")
    engines.await_subscribers(redis, "door", 1)
    assert(blocker:release())
    engines.await(first, function()
      return ticket
    end, "the ticket")
    local adopted = assert(first:adopt(ticket))
    assert.is_true(adopted:token_number() > token)
    assert.is_nil(waiters[1].result)
    assert(adopted:release())
    assert(waiters[1].answer())
  end)

  it("comes out of a close that follows at once, and a release does not free the name", function()
    local lock, ticket = engines.hold(first, "door"), nil
    assert(lock:detach(function(text)
      ticket = text
    end))
    assert.is_false(lock:is_held())
    assert.equal("not_held", outcome(lock:release()))
    first:close()
    assert(second:adopt(ticket))
  end)

  it("may be the result of with_lock", function()
    assert(second:adopt(assert(first:with_lock("door", function(lock)
      return lock:detach()
    end))))
  end)

  it("goes in lists, which are batched, and keep their order and what succeeded", function()
    local locks = engines.hold_many(first, "door", 1000)
    local calls_before = redis:calls "evalsha" + redis:calls "eval"
    local tickets = assert(first:detach(locks))
    local good_ticket = tickets[7]
    tickets[7] = "nonsense"
    local adopted, got, detail, partial = second:adopt(tickets)
    assert_refused("invalid", "1 of 1000 failed, such as number 7", adopted, got, detail)
    assert.is_true(redis:calls "evalsha" + redis:calls "eval" - calls_before < 1000)
    assert.same({ false, 7 }, { partial[7], partial.failures[1].index })
    partial[7] = assert(second:adopt { good_ticket })[1]
    for index, lock in ipairs(locks) do
      assert.same({ lock:name(), true }, { partial[index]:name(), partial[index]:is_held() })
    end
    assert.same({}, first:detach {})
    local answer
    assert(second:adopt({}, function(result)
      answer = result
    end))
    assert.is_nil(answer)
    second:run()
    assert.same({}, answer)
  end)

  it("works on a full server", function()
    local lock = engines.hold(first, "door")
    engines.warm_up(second)
    redis:call("CONFIG", "SET", "maxmemory", "1")
    assert(second:adopt(assert(lock:detach())))
  end)

  it("is given for a lock that Redis has just forgotten", function()
    local lock = engines.hold(engines.connect(redis, nil, { log = false }), "door")
    redis:call "FLUSHALL"
    local adopter = engines.connect(redis, nil, { log = false })
    assert.is_true(assert(adopter:adopt(assert(lock:detach()))):token() > lock:token())
  end)
end)

describe("a ticket over a bad link", function()
  local redis, proxy, engine, direct

  before_each(function()
    redis = support.start_redis()
    proxy = support.start_proxy(redis)
    engine = engines.connect(proxy, "command_timeout = 300")
    direct = engines.connect(redis)
    assert(engine:adopt(assert(engines.hold(engine, "warm-up"):detach())))
  end)

  it("survives the loss of either reply", function()
    local lock = engines.hold(engine, "door")
    proxy:on_request { match = "door", cut = "replies" }
    local ticket = assert(lock:detach())
    proxy:on_request { match = "door", cut = "replies" }
    local adopted = assert(engine:adopt(ticket))
    assert.same({ 2, { "t" .. adopted:token() } }, { proxy:hits(), redis:call("HVALS", "door") })
  end)

  it("wakes the waiters if it cuts short a longer lease that was not yet confirmed", function()
    assert(engine:load_policy_source 'return { lease = "20s", command_timeout = "5s" }')
    local lock, ticket = engines.hold(engine, "door"), nil
    local listener = redis:subscribe(engines.channel_of "door")
    proxy:black_hole "replies"
    assert(engine:set_policy("lease", "10m"))
    engines.await(engine, function()
      return redis:call("PTTL", "door") > 20000
    end, "the longer lease")
    assert(lock:detach(function(text)
      ticket = text
    end))
    support.wait_until(function()
      return redis:call("HEXISTS", "door", "ld:detached") == 1
    end, "the reservation")
    proxy:heal()
    engines.await(engine, function()
      return ticket
    end, "the ticket")
    assert.is_true(redis:call("PTTL", "door") <= 20000)
    assert.equal("0", listener:receive()[3])
  end)

  it("is not spent by an adoption that its caller never got", function()
    local ticket = assert(engines.hold(direct, "door"):detach())
    proxy:on_request { match = "door", cut = "replies" }
    assert.equal("unavailable", outcome(engine:adopt(ticket, { wait = 0 })))
    support.wait_until(function()
      return redis:call("HEXISTS", "door", "ld:detached") == 1
    end, "the reservation to be back")
    assert(direct:adopt(ticket))
  end)

  it("is not revived by late copies of the acquire and the detach", function()
    proxy:on_request { match = "door", delay = "requests", ms = 60000 }
    local lock = engines.hold(engine, "door")
    local read = redis:monitor()
    local ticket = assert(lock:detach())
    local detach_call
    support.wait_until(function()
      for _, command in ipairs(read()) do
        local is_detach = command[1]:find "^EVAL" and table.concat(command, " "):find " door "
        detach_call = is_detach and command or detach_call
      end
      return detach_call
    end, "the detach")
    engine:close()
    assert(assert(direct:adopt(ticket)):release { wait = true })
    proxy:heal()
    support.wait_until(function()
      return redis:call("EXISTS", "door") == 1
    end, "the late acquire")
    redis:call(unpack(detach_call))
    assert.equal("lost", outcome(direct:adopt(ticket)))
  end)

  it("is given up in a long outage, and the name runs out by itself", function()
    local lock = engines.hold(engine, "door", { lease = 1500 })
    proxy:black_hole()
    assert.equal("unavailable", outcome(lock:detach()))
    assert.is_false(lock:is_held())
    engines.await_free(redis, "door")
  end)
end)
