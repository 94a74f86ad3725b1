local support = require "support"
local engines = require "support.engines"

describe("a C host", function()
  local redis

  before_each(function()
    redis = support.start_redis { unix = true }
  end)

  local function start(scenario, lease)
    local policy = ("return { lease = %q }"):format(lease)
    local argv = { support.paths.program "lock_host", redis.url, scenario, policy }
    return support.spawn(argv, { stdin = true })
  end

  local ON_LOOP = "await invalid\nacquired ok\nheld\nreleased ok\n"

  it("has its lock renewed on its own ev_loop, which may not block", function()
    local host = start("on_loop", "900ms")
    engines.await_calls(redis, "hexists", 4)
    host:write "\n"
    assert.equal(ON_LOOP, host:succeed())
  end)

  it("wakes its idle ev_loop with a release from another thread", function()
    local host = start("on_loop", "1h")
    host:expect "acquired"
    host:write "\n"
    assert.equal(ON_LOOP, host:succeed())
    redis:assert_clean()
  end)

  it("has its lock renewed by the engine's thread while it blocks", function()
    local host = start("blocking", "900ms")
    engines.await_calls(redis, "hexists", 4)
    host:write "\n"
    assert.equal("second busy\nsecond timeout\nheld\nrelease ok\n", host:succeed())
  end)

  it("can neither use nor release the lock in a child of fork", function()
    local in_child = "not held\nacquire invalid\nrelease invalid\n"
    assert.equal(in_child .. "held\nrelease ok\n", start("forked", "1h"):succeed())
  end)

  it("survives writing to a dead socket, with its signal settings unchanged", function()
    local host = start("until_lost", "500ms")
    host:expect "held"
    redis:stop()
    assert.equal("held\nrelease lost\nsignals unchanged\n", host:succeed())
  end)
end)
