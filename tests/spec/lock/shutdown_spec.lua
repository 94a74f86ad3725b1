local support = require "support"
local engines = require "support.engines"

local leasedog = require "leasedog"

local outcome = engines.outcome

describe("ending an engine", function()
  local redis

  before_each(function()
    support.expect_no_descriptor_leak()
    redis = support.start_redis()
  end)

  local function spawn_holder(url, rest)
    local child = support.spawn_lua([[
      local policy = "return { lease = 1000 }"
      local engine = require("leasedog").connect { url = arg[1], policy_source = policy }
      local lock = engine:acquire "door"
      print "holding"
    ]] .. rest, { args = { url }, stdin = true })
    child:expect "holding"
    return child
  end

  it("releases what is held, tells the holder, and ends waits with closed", function()
    local engine = engines.connect(redis)
    local lock, events = engines.hold(engine, "door")
    local waiter = engines.start_waiting(engine, "door")
    engine:close()
    redis:assert_clean()
    assert.is_false(lock:is_held())
    assert.same({ "lost closed" }, events)
    assert.equal("closed", outcome(waiter.answer()))
    assert.equal("closed", outcome(engine:try "door"))
  end)

  it("leaves nothing after 1,000 engines have locked, waited and closed", function()
    local blocker = engines.connect(redis)
    assert(blocker:acquire "busy")
    for i = 1, 1000 do
      local engine = assert(leasedog.connect { url = redis.unix_url, wait = false })
      engines.start_waiting(engine, "busy")
      engines.start_waiting(engine, "in flight")
      assert(i % 2 == 0 or engine:try "door")
      engine:close()
    end
    blocker:close()
    redis:assert_clean()
  end)

  it("gives up at close_timeout while Redis is stopped", function()
    local opened = {}
    for i = 1, 50 do
      opened[i] = engines.connect(redis, "command_timeout = '1 min'", { close_timeout = 10 })
      assert(opened[i]:acquire("seat:" .. i))
    end
    redis:pause()
    opened[51] = engines.connect(redis, nil, { close_timeout = 10, wait = false })
    local started_ms = support.now_ms()
    for _, engine in ipairs(opened) do
      local waiter = engines.start_waiting(engine, "door")
      engine:close()
      assert.equal("closed", outcome(waiter.answer()))
    end
    assert.is_true(support.now_ms() - started_ms < 20000)
  end)

  it("releases when the script ends without closing", function()
    spawn_holder(redis.url, ""):succeed()
    redis:assert_clean()
  end)

  it("frees the lock of a killed holder within one lease, with no polling", function()
    local child = spawn_holder(redis.url, "io.read()")
    local waiter = engines.start_waiting(engines.connect(redis, engines.NO_POLLING), "door")
    child:kill()
    assert.is_true(redis:call("PTTL", "door") <= 1000)
    assert(waiter.answer())
  end)

  it("passes no descriptor to a program that the host starts", function()
    local list = "io.write(io.popen('ls /proc/self/fd'):read '*a')"
    local without_engine = support.spawn_lua(list):succeed()
    assert.equal("holding\n" .. without_engine, spawn_holder(redis.url, list):succeed())
  end)
end)
