local operator = require "support.operator"
local support = require "support"

local JAVA = operator.JAVA

describe("list", function()
  local redis, engine

  local function listed(...)
    return operator.names_of(operator.json(redis, "list", ...))
  end

  local function store_many(lock_count, other_count)
    redis:call(
      "EVAL",
      [[
      local function store(key, field)
        redis.call("HSET", key, field, 1)
        redis.call("EXPIRE", key, 60)
      end
      for n = 1, ARGV[2] do store("lock:" .. n, ARGV[1]) end
      for n = 1, ARGV[3] do store("user:" .. n, "a") end
    ]],
      0,
      JAVA,
      lock_count,
      other_count
    )
  end

  before_each(function()
    redis = support.start_redis()
    engine = operator.connect(redis)
  end)

  it("shows ours and Java's, once each, and nothing else", function()
    assert(engine:acquire("ours", { label = "nightly" }))
    operator.store_hash(redis, "java", JAVA, 1)
    operator.store_hash(redis, "{gpu}", JAVA, 1)
    operator.store_java_reader(redis, "map", JAVA, 60000)
    operator.store_java_permit(redis, "gpu", "0123456789abcdef", 60000)
    operator.store_hash(redis, "session", "user", 1)
    redis:call("SET", "setnx", "x", "PX", 60000)
    redis:call("SET", "counter", 1)
    assert.same({ "gpu", "java", "map", "ours", "{gpu}" }, listed())
    assert.same({ "gpu", "map" }, listed "[gm]*")
    assert.same({}, listed "none*")
    assert.matches('\nours +exclusive +%d+%.%ds .* "nightly"\n', operator.run(redis, "list").stdout)
    assert.equal(0, redis:calls "keys")
  end)

  it("misses nothing when another server takes over midway", function()
    store_many(8000, 0)
    local former, proxy = redis, support.start_proxy(redis)
    redis = support.start_redis() -- which has its keys in another order
    store_many(8000, 0)
    proxy:delay(30)
    local listing = support.spawn { support.paths.leasedog, "--url", proxy.url, "list" }
    support.wait_until(function()
      return former:calls "scan" >= 3
    end, "some pages")
    proxy:retarget(redis)
    proxy:cut()
    local names, count = {}, 0
    for name in listing:succeed():gmatch "lock:%d+" do
      count, names[name] = count + (names[name] and 0 or 1), true
    end
    assert.equal(8000, count)
  end)

  it("takes a prefix literally", function()
    for _, key in ipairs { "a[1]*:x", "a1:x", "a[1]b:y" } do
      operator.store_hash(redis, key, JAVA, 1)
    end
    assert.same({ "x" }, listed("--prefix", "a[1]*:"))
  end)

  it("streams thousands of locks among other hashes", function()
    store_many(5000, 10000)
    local _, line_count = operator.run(redis, "list").stdout:gsub("\nlock:%d+ ", "")
    assert.equal(5000, line_count)
    assert.equal(5000, #listed())
  end)

  it("stops scanning when its reader has had enough", function()
    store_many(30000, 0)
    assert.equal(
      1,
      engine:scan(nil, function()
        return false
      end)
    )
    assert(engine:inspect("a"))
    assert.is_true(redis:calls "scan" < 10)
  end)

  it("gives one line to a name with control bytes, and the console reads it back", function()
    assert(engine:acquire("a b\n\0\27[31m"))
    local shown = operator.run(redis, "list").stdout:match('\n(".*")  exclusive[^\n]*\n$')
    assert.equal('"a b\\x0a\\x00\\x1b[31m"', shown)
    assert.matches(": held", operator.script(redis, "status " .. shown).stdout)
    assert(engine:acquire("c\nd"))
    local bare = operator.run(redis, "list", "-0")
    assert.equal("c\nd\0", bare.stdout)
    assert.matches("left out", bare.stderr)
  end)

  it("names the cause of a broken glob or a missing right", function()
    local broken = operator.run(redis, "list", "job[")
    assert.same({ 64, "" }, { broken.status, broken.stdout })
    assert.matches('glob "job%["', broken.stderr)
    redis:call("ACL", "SETUSER", "default", "-scan")
    local denied = operator.run(redis, "list")
    assert.equal(77, denied.status)
    assert.matches("SCAN", denied.stderr)
  end)

  it("prints names that status and unlock accept, with or without a shell", function()
    local names =
      { "two words", 'say "hi"', "a\nb", "nul\0", "\255\\", "a=b", "'", "a\\x41", '"q"' }
    for _, name in ipairs(names) do
      operator.store_hash(redis, name, operator.JAVA, 1)
      local printed = operator.run(redis, "list").stdout:match "\n(.-) +exclusive"
      local line = '"$0" --url "$1" status ' .. printed
      local pasted = support.run { "sh", "-c", line, support.paths.leasedog, redis.url }
      assert.matches(printed .. ": held", pasted.stdout, 1, true)
      assert.matches(": held", operator.script(redis, "status " .. printed).stdout)
      assert.equal(0, operator.run(redis, "unlock", "--force", printed).status)
      assert.equal(0, redis:call("EXISTS", name))
    end
  end)

  it("takes a name as typed if a key has it", function()
    operator.store_hash(redis, '"door"', operator.JAVA, 1)
    operator.store_hash(redis, "door", operator.JAVA, 1)
    assert.equal(0, operator.run(redis, "unlock", "--force", '"door"').status)
    assert.same({ "door" }, redis:call("KEYS", "*door*"))
  end)

  it("works under a broken LEASEDOG_POLICY, as do the other operator commands", function()
    local policy = support.temp_file("broken.lua", "return {")
    operator.store_hash(redis, "app:door", operator.JAVA, 1)
    local commands =
      { { "list" }, { "top" }, { "status", "door" }, { "doctor" }, { "unlock", "--force", "door" } }
    for _, words in ipairs(commands) do
      local result = support.run(
        { support.paths.leasedog, "--url", redis.url, unpack(words) },
        { env = { LEASEDOG_POLICY = policy, LEASEDOG_PREFIX = "app:" } }
      )
      assert.equal(0, result.status, result.stderr)
      assert.matches("without LEASEDOG_POLICY.*broken.lua", result.stderr)
    end
    assert.equal(0, redis:call("EXISTS", "app:door"))
    assert.equal(78, operator.run(redis, "list", "--policy", policy).status)
  end)

  it("does not deny requests that queue inside the holder's process", function()
    local holder = operator.connect(redis)
    assert(holder:acquire "door")
    for _ = 1, 50 do
      holder:acquire_async("door", function() end)
    end
    assert.matches("waiting +unknown", operator.run(redis, "status", "door").stdout)
    assert.matches("s +%? +%d+", operator.run(redis, "list").stdout)
  end)
end)
