local leasedog = require "leasedog"
local support = require "support"
local engines = require "support.engines"

local function refusal_of(url)
  local engine, outcome, detail = leasedog.connect { url = url, wait = false }
  if engine then
    engine:close()
  end
  assert.equal("invalid", outcome, url)
  return detail
end

local function try_with(url, env)
  local argv = { support.paths.leasedog, "run", "-n", "--url", url, "door", "--", "true" }
  return support.run(argv, { env = env })
end

describe("a URL", function()
  it("that is malformed is refused with the value and what is accepted", function()
    for url, words in pairs {
      ["http://127.0.0.1"] = { '"http"', "rediss://" },
      ["127.0.0.1:6379"] = { '"127.0.0.1:6379"', "redis://" },
      ["redis://"] = { "HOST:PORT" },
      ["redis://127.0.0.1:70000"] = { "70000", "65535" },
      ["redis://127.0.0.1:0"] = { ":0", "65535" },
      ["redis://[::1"] = { "[::1", "[IPV6]:PORT" },
      ["redis://127.0.0.1/x"] = { '"x"', "database" },
      ["redis://127.0.0.1?min_replica=1"] = { '"min_replica"', "min_replicas" },
      ["redis://127.0.0.1?min_replicas=-1"] = { '"-1"', "0 to 1000" },
      ["redis://127.0.0.1?pubsub=on"] = { '"on"', "sharded" },
      ["redis://127.0.0.1?tls_ca=ca.pem"] = { "tls_ca", "rediss://" },
      ["rediss://127.0.0.1?tls_verify=no"] = { '"no"', "true or false" },
      ["rediss://127.0.0.1?tls_ca=/no/such.pem"] = { "/no/such.pem", "No such file" },
      ["redis+sentinel://127.0.0.1"] = { "SERVICE" },
      ["unix://redis.sock"] = { '"redis.sock"', "unix:///PATH" },
      ["redis://127.0.0.1\27[2J"] = { "\\x1b" },
      ["redis://" .. ("a"):rep(20000)] = { "16384" },
    } do
      local detail = refusal_of(url)
      for _, word in ipairs(words) do
        assert.matches(word, detail, 1, true)
      end
    end
  end)

  it("never has its password shown, however it is mangled", function()
    for _, url in ipairs {
      "redis://user:hunter2",
      "redis://:hunter2",
      "user:hunter2@127.0.0.1",
      "redis:/user:hunter2@127.0.0.1",
      "http://user:hunter2@127.0.0.1",
      "redis://user:hunter2@127.0.0.1:port",
      "redis://user:hunter2?x@127.0.0.1",
      "redis://user:1?hunter2@127.0.0.1",
      "redis://user:hunter2%zz@127.0.0.1",
      "redis://127.0.0.1?password=a&hunter2",
      "redis://127.0.0.1/0&password=hunter2",
      "redis://127.0.0.1:6379,password=hunter2",
      "unix://user:hunter2/redis.sock",
    } do
      assert.not_matches("hunter2", refusal_of(url))
    end
  end)

  it("works as people paste it", function()
    local password = "p@ss/w#rd:+"
    local redis = support.start_redis { password = password }
    local host = "127.0.0.1:" .. redis.port
    for _, url in ipairs {
      "redis://:" .. password .. "@" .. host,
      " REDIS://default:p%40ss%2Fw%23rd%3A+@" .. host .. "/\r\n",
      "valkey://p%40ss%2Fw%23rd%3A%2B@" .. host .. "/0",
      "redis://" .. host .. "?password=" .. password,
      "unix://:" .. password .. "@" .. redis.socket,
    } do
      assert(engines.connect({ url = url }):try("door"):release { wait = true })
    end
  end)

  it("selects a database", function()
    local redis = support.start_redis()
    assert(engines.connect({ url = redis.url .. "/3" }):try "three")
    assert(engines.connect({ url = redis.unix_url .. "?db=4" }):try "four")
    redis:call("SELECT", 3)
    assert.same({ "three" }, redis:lock_keys())
    redis:call("SELECT", 4)
    assert.same({ "four" }, redis:lock_keys())
    assert.matches("database 99", try_with(redis.url .. "/99").stderr)
  end)

  it("may leave the credentials to the environment", function()
    local redis = support.start_redis { password = "other" }
    redis:call("ACL", "SETUSER", "ann", "on", ">secret", "~*", "&*", "+@all")
    local host = "127.0.0.1:" .. redis.port
    local env = { LEASEDOG_USERNAME = "ann", LEASEDOG_PASSWORD = "secret" }
    assert.equal(0, try_with("redis://" .. host, env).status)
    assert.equal(0, try_with("redis://ann@" .. host, { LEASEDOG_PASSWORD = "secret" }).status)
    assert.equal(0, try_with("redis://default:other@" .. host, env).status)
    assert.equal(77, try_with("redis://" .. host).status)
  end)

  it("takes an IPv6 address", function()
    local redis = support.start_redis { args = { "--bind", "127.0.0.1", "-::1" } }
    if redis.process:stdout():find "::1" then
      return pending "this machine has no IPv6 loopback"
    end
    assert(engines.connect({ url = "redis://[::1]:" .. redis.port }):try "door")
  end)
end)
