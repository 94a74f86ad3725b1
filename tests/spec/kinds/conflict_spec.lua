local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local as, probe, release = fixture.as, fixture.probe, fixture.release

local FORMS = {
  exclusive = "hash",
  fenced = "hash",
  fair = "hash",
  read = "read-write",
  write = "read-write",
  permit = "permits",
}

describe("one name for two purposes", function()
  local redis, mine, theirs

  before_each(function()
    redis = support.start_redis()
    mine, theirs = engines.connect(redis), engines.connect(redis)
  end)

  it("is a conflict between forms, and busy within one", function()
    for held, held_form in pairs(FORMS) do
      local lock = assert(mine:acquire(held, as(held)))
      for asked, form in pairs(FORMS) do
        local shared = held == "read" and asked == "read" and "ok"
        local expected = form ~= held_form and "conflict" or shared or "busy"
        for _, engine in ipairs { mine, theirs } do
          assert.equal(expected, (probe(engine, held, as(asked))), asked .. " on " .. held)
        end
      end
      assert.equal("conflict", engines.outcome(theirs:latch(held):count_down()))
      release(lock)
    end
  end)

  it("leaves other people's data alone", function()
    local data = {
      { "SET", "key", "text" },
      { "SET", "key", "1234" },
      { "SET", "key", "1", "PX", 60000 },
      { "RPUSH", "key", "a" },
      { "HSET", "key", "mode", "read", "size", "3" },
    }
    for _, command in ipairs(data) do
      for _, has_ttl in ipairs { false, true } do
        redis:clear()
        redis:call(unpack(command))
        if has_ttl then
          redis:call("PEXPIRE", "key", 20000)
        end
        local before = { redis:call("DUMP", "key"), redis:call("PEXPIRETIME", "key") }
        for kind in pairs(FORMS) do
          local outcome = probe(mine, "key", as(kind))
          assert.is_true(outcome == "conflict" or outcome == "busy" and before[2] > 0, kind)
        end
        assert.same(before, { redis:call("DUMP", "key"), redis:call("PEXPIRETIME", "key") })
      end
    end
  end)

  it("fails only the lock whose helper key holds data", function()
    local helpers = {
      fenced = "redisson_lock_token:{%s}",
      fair = "redisson_lock_queue:{%s}",
      read = "leasedog_rwlock_writers:{%s}",
      write = "leasedog_rwlock_invited:{%s}",
      permit = "{%s}:timeout",
    }
    for kind, helper in pairs(helpers) do
      redis:call("SET", helper:format(kind .. 2), "data")
      local waiters, outcomes = {}, {}
      for i = 1, 3 do
        waiters[i] = engines.start_waiting(mine, kind .. i, as(kind))
      end
      for i = 1, 3 do
        outcomes[i] = engines.outcome(waiters[i].answer())
      end
      assert.same({ "ok", "conflict", "ok" }, outcomes, kind)
      assert.equal("data", redis:call("GET", helper:format(kind .. 2)))
    end
  end)

  it("never arises from braces or a prefix", function()
    redis:open_era "app:leasedog:tokens:era"
    local prefixed = engines.connect(redis, nil, { prefix = "app:" })
    for _, kind in ipairs(fixture.EXCLUSIVE_KINDS) do
      redis:clear()
      local locks = {}
      for _, name in ipairs { "a", "{a}:b", "{}x", "a}b{", "a\0\255" } do
        table.insert(locks, (assert(mine:try(name, as(kind)))))
        table.insert(locks, (assert(prefixed:try(name, as(kind)))))
      end
      for _, lock in ipairs(locks) do
        release(lock)
      end
      assert.same({}, redis:lock_keys())
    end
  end)

  it("is refused where Redisson would give {a} the helper keys of a", function()
    for _, kind in ipairs { "fair", "read", "write", "permit" } do
      local outcome, detail = probe(mine, "{a}", as(kind))
      assert.equal("invalid", outcome)
      assert.matches("without braces", detail)
    end
    assert.equal("ok", (probe(mine, "{a}")))
  end)
end)

describe("a fenced lock", function()
  it("counts grants in Java's counter, whatever their form", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis)
    for token, options in ipairs { {}, { lease = "5s" }, { wait = 0 } } do
      local lock = assert(engine:acquire("door", as("fenced", options)))
      assert.equal(token, lock:token_number())
      release(lock)
    end
    assert.equal("3", redis:call("GET", "redisson_lock_token:{door}"))
    redis:call("SET", "redisson_lock_token:{door}", "9007199254740990")
    local last = assert(engine:acquire("door", as "fenced"))
    assert.equal("9007199254740991", last:token())
    release(last)
    assert.equal("conflict", (probe(engine, "door", as "fenced")))
  end)
end)
