local cjson = require "cjson"
local operator = require "support.operator"
local support = require "support"
local uv = require "luv"

local JAVA, OTHER_JAVA = operator.JAVA, operator.OTHER_JAVA

describe("status", function()
  local redis, engine

  before_each(function()
    redis = support.start_redis()
    engine = operator.connect(redis)
  end)

  it("shows host, pid, label, token, age and lease", function()
    local lock = assert(engine:acquire("report", { label = "nightly: eu" }))
    local status = operator.json(redis, "status", "report")
    local holder = status.holders[1]
    assert.same({ "held", "exclusive" }, { status.state, status.kind })
    assert.same({ uv.os_gethostname(), uv.os_getpid() }, { holder.host, holder.pid })
    assert.same({ "nightly: eu", lock:token() }, { holder.label, holder.token })
    assert.is_true(holder.age_ms >= 0 and holder.age_ms < 20000)
    assert.is_true(holder.lease_left_ms > 10000 and holder.lease_left_ms <= 30000)
    assert.matches(
      'holder +%S+ pid %d+ "nightly: eu"',
      operator.run(redis, "status", "report").stdout
    )
  end)

  it("prints the same on the command line and in the console", function()
    redis:call("SET", "counter", 7)
    local printed = operator.run(redis, "status", "counter").stdout
    assert.matches("^counter: data", printed)
    assert.equal(printed, operator.script(redis, "status counter").stdout)
  end)

  it("counts the processes that wait", function()
    assert(engine:acquire("door"))
    for _ = 1, 2 do
      operator.connect(redis):acquire_async("door", function() end)
    end
    support.wait_until(function()
      return engine:inspect("door").waiting == 2
    end, "two waiters")
  end)

  it("does not deny the requests that queue in the holder's process", function()
    assert(engine:acquire("door"))
    for _ = 1, 50 do
      engine:acquire_async("door", function() end)
    end
    assert.is_nil(engine:inspect("door").waiting)
    assert.equal(cjson.null, operator.json(redis, "status", "door").waiting)
    assert.equal(cjson.null, operator.json(redis, "list")[1].waiting)
    assert.equal(0, engine:inspect("free").waiting)
  end)

  it("knows an idle semaphore and a latch of ours", function()
    assert(engine:acquire("gpu", { kind = "permit", permits = 3 }):release { wait = "5s" })
    local status = operator.json(redis, "status", "gpu")
    assert.same({ "free", "permit", 3 }, { status.state, status.kind, status.count })
    assert(engine:latch("start"):set(2))
    status = engine:inspect "start"
    assert.same({ "latch", 2 }, { status.kind, status.count })
    assert.same({}, operator.json(redis, "list"))
  end)

  it("tells free, cooldown, foreign and data apart", function()
    assert(engine:acquire("cooling"):release { cooldown = "1m", wait = "5s" })
    redis:call("SET", "setnx", "x", "PX", 60000)
    operator.store_hash(redis, "session", "user", "1")
    operator.store_hash(redis, "settings", "mode", "read", "colour", "1")
    operator.store_hash(redis, "wrong value", JAVA, "hello")
    redis:call("HSET", "no ttl", JAVA, 1)
    redis:call("SET", "counter", 3)
    redis:call("SET", "jobs", 3)
    redis:call("ZADD", "{jobs}:timeout", 1, "job-1")
    local expected = {
      nothing = "free",
      cooling = "cooldown",
      setnx = "foreign",
      session = "foreign",
      settings = "foreign",
      ["wrong value"] = "foreign",
      ["no ttl"] = "data",
      counter = "data",
      jobs = "data",
    }
    for name, state in pairs(expected) do
      local status = assert(engine:inspect(name))
      assert.same({ name, state, {} }, { name, status.state, status.holders })
    end
  end)

  it("recognises Java's plain, fenced and fair locks", function()
    for _, name in ipairs { "plain", "fenced", "fair" } do
      operator.store_hash(redis, name, JAVA, 2)
    end
    redis:call("SET", "redisson_lock_token:{fenced}", 41)
    redis:call("RPUSH", "redisson_lock_queue:{fair}", OTHER_JAVA, JAVA .. "1")
    local plain = operator.json(redis, "status", "plain")
    assert.same({ "exclusive", "redisson" }, { plain.kind, plain.holders[1].client })
    assert.same({ JAVA, cjson.null }, { plain.holders[1].id, plain.holders[1].token })
    local fenced, fair = engine:inspect("fenced"), engine:inspect("fair")
    assert.same({ "fenced", "41" }, { fenced.kind, fenced.holders[1].token })
    assert.same({ "fair", 2 }, { fair.kind, fair.waiting })
  end)

  it("shows Java's readers and permits, less those that have expired", function()
    operator.store_java_reader(redis, "map", JAVA, 20000)
    operator.store_java_reader(redis, "map", OTHER_JAVA, nil)
    operator.store_java_permit(redis, "gpu", "0123456789abcdef", 60000)
    operator.store_java_permit(redis, "gpu", "fedcba9876543210", -60000)
    local map, gpu = engine:inspect("map"), engine:inspect("gpu")
    assert.same({ "read", 1, JAVA }, { map.kind, #map.holders, map.holders[1].id })
    assert.is_true(map.holders[1].lease_left_ms <= 20000)
    assert.same({ "permit", 1, 3 }, { gpu.kind, #gpu.holders, gpu.count })
    assert.equal("30313233343536373839616263646566", gpu.holders[1].id)
  end)

  it("reads thousands of readers by the page", function()
    redis:call(
      "EVAL",
      [[for thread = 1, 3000 do
      local owner = ARGV[1] .. thread
      redis.call("HSET", "map", "mode", "read", owner, 1)
      redis.call("SET", "{map}:" .. owner .. ":rwlock_timeout:1", 1, "PX", 60000)
    end redis.call("PEXPIRE", "map", 60000)]],
      0,
      JAVA
    )
    assert.equal(3000, #engine:inspect("map").holders)
    assert.is_true(redis:calls "hscan" > 10)
  end)

  it("does not read a big hash that is not a lock", function()
    redis:call("EVAL", [[for field = 1, 20000 do redis.call("HSET", "big", field, 1) end]], 0)
    operator.store_hash(redis, "big", "mode", "read")
    redis:ignore_era_checks()
    assert.equal("foreign", engine:inspect("big").state)
    assert.same({ 0, 0, 0 }, { redis:calls "hscan", redis:calls "hkeys", redis:calls "hgetall" })
  end)

  it("keeps any bytes out of the terminal, and in the JSON", function()
    local name = '\27[2J"\\\255\n锁'
    assert(engine:acquire(name, { label = "\27]0;title\7\194\155" }))
    local shown = operator.run(redis, "status", name).stdout
    assert.matches('"\\x1b[2J\\"\\\\\\xff\\x0a锁": held', shown, 1, true)
    assert.matches('"\\x1b]0;title\\x07\\xc2\\x9b"', shown, 1, true)
    local status = operator.json(redis, "status", name)
    assert.equal('\27[2J"\\\239\191\189\n锁', status.name)
    assert.equal("1b5b324a225cff0ae99481", status.name_hex)
    assert.equal("\27]0;title\7\194\155", status.holders[1].label)
  end)

  it("works for a user who may touch only the lock's own key", function()
    assert(engine:acquire("app:1"))
    redis:call("ACL", "SETUSER", "ops", "on", ">pw", "~app:*", "+@all", "-pubsub", "-time")
    local limited = { url = redis.url:gsub("//", "//ops:pw@") }
    redis:call("HSET", "other", "a", 1)
    local status = operator.json(limited, "status", "app:1")
    assert.same({ "held", cjson.null }, { status.state, status.waiting })
    assert.same({ "app:1" }, operator.names_of(operator.json(limited, "list")))
    assert.equal(77, operator.run(limited, "status", "other").status)
  end)

  it("rides out a dropped connection, and gives up at command_timeout", function()
    local proxy = support.start_proxy(redis)
    local through = operator.connect(proxy)
    proxy:on_request { match = "door", cut = "replies" }
    assert.equal("free", assert(through:inspect("door")).state)
    assert(through:set_policy("command_timeout", "200ms"))
    proxy:black_hole()
    assert.equal("unavailable", select(2, through:inspect("door")))
  end)

  it("answers closed, once, to what is outstanding at the close", function()
    redis:pause()
    local outcomes = {}
    local function note(_, outcome)
      table.insert(outcomes, outcome)
    end
    engine:inspect("a", note)
    engine:force_release("a", nil, note)
    engine:list(nil, note)
    engine:diagnose(note)
    engine:sleep(20)
    engine:close()
    redis:resume()
    assert.same({ "closed", "closed", "closed", "closed" }, outcomes)
  end)

  it("says how to name a server when none answers", function()
    local result =
      operator.run({ url = "redis://:secret@127.0.0.1:" .. support.free_port() }, "status", "a")
    assert.equal(69, result.status)
    assert.matches("%-%-url.*%-%-scratch", result.stderr)
    assert.not_matches("secret", result.stderr)
  end)
end)
