local operator = require "support.operator"
local support = require "support"

describe("questions on a C host's ev_loop", function()
  local redis

  before_each(function()
    redis = support.start_redis()
    operator.store_hash(redis, "door", operator.JAVA, 1)
    operator.store_hash(redis, "gate", operator.JAVA, 1)
  end)

  local function start(server, when_to_close, policy)
    policy = "return { " .. (policy or 'command_timeout = "1m"') .. " }"
    local argv = { support.paths.program "query_host", server.url, when_to_close, policy }
    return support.spawn(argv, { stdin = true })
  end

  local function outcomes_of(host)
    local outcomes = {}
    for what, outcome in host:succeed():gmatch "(%a+) ([^\n]+)" do
      assert.is_nil(outcomes[what], what .. " got two outcomes")
      outcomes[what] = outcome
    end
    return outcomes
  end

  local function all(outcome)
    return { inspect = outcome, force = outcome, list = outcome, diagnose = outcome }
  end

  it("are answered", function()
    assert.same(all "ok 1", outcomes_of(start(redis, "at_end")))
    assert.same({ 1, 0 }, { redis:call("EXISTS", "door"), redis:call("EXISTS", "gate") })
  end)

  it("are closed before they start", function()
    assert.same(all "closed 0", outcomes_of(start(redis, "at_once")))
    assert.equal(1, redis:call("EXISTS", "gate"))
  end)

  it("are closed while Redis has them", function()
    local proxy = support.start_proxy(redis)
    proxy:on_request { match = "door", drop = "replies" }
    local host = start(proxy, "on_input")
    support.wait_until(function()
      return proxy:hits() == 1
    end, "the questions")
    host:write "\n"
    local outcomes = outcomes_of(host)
    assert.same(all "closed 0", outcomes)
  end)

  it("are closed from a page of the listing", function()
    local outcomes = outcomes_of(start(redis, "in_page"))
    assert.equal("closed 1", outcomes.list)
    assert.equal("closed 0", outcomes.diagnose)
  end)

  it("give the host a turn after their callbacks, though nothing else is due", function()
    redis:stop()
    local host = start(redis, "at_end", 'command_timeout = 200, backoff = "1h"')
    assert.same(all "unavailable 0", outcomes_of(host))
  end)
end)
