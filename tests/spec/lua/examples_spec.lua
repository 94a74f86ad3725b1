local support = require "support"

describe("the Lua example", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function start(name, ...)
    local path = ("%s/examples/lua/%s.lua"):format(support.paths.root, name)
    return support.spawn_lua_file(path, { args = { ... }, env = { LEASEDOG_URL = redis.url } })
  end

  it("scheduled_job runs each period on exactly one of three hosts", function()
    local hosts, runs = {}, {}
    for index = 1, 3 do
      hosts[index] = start("scheduled_job", 1, 3)
    end
    for _, host in ipairs(hosts) do
      for period, verdict in host:succeed():gmatch "period (%d+): (%a+)" do
        runs[period] = (runs[period] or 0) + (verdict == "report" and 1 or 0)
      end
    end
    local periods = 0
    for _, count in pairs(runs) do
      periods = periods + 1
      assert.equal(1, count)
    end
    assert.is_true(periods >= 3)
  end)

  it("heartbeat lists live instances, drops a dead one, and rejoins after a loss", function()
    local first = start("heartbeat", "serve", "a", "10.0.0.1:80", "1s")
    local second = start("heartbeat", "serve", "b", "10.0.0.2:80", "1s")
    first:expect "registered"
    second:expect "registered"
    assert.matches("b at 10.0.0.2:80", start("heartbeat", "list"):succeed())
    second:kill()
    redis:call("DEL", "service:api:a")
    first:expect "dropped out: deleted\nregistered a"
    support.wait_until(function()
      return redis:call("EXISTS", "service:api:b") == 0
    end)
    assert.equal("a at 10.0.0.1:80\n", start("heartbeat", "list"):succeed())
  end)

  it("queue_consumer takes over a dead consumer's partitions, in order", function()
    local directory, messages = support.temp_dir(), {}
    for index = 1, 100 do
      messages[index] = index .. "\n"
    end
    for partition = 1, 2 do
      support.write_file(directory .. "/" .. partition, table.concat(messages))
    end
    local first = start("queue_consumer", directory, 2, "1s")
    first:expect "partition 1: 3 "
    first:kill()
    local output = first:stdout() .. start("queue_consumer", directory, 2, "1s"):succeed()
    for partition = 1, 2 do
      local last, count = 0, 0
      for message in output:gmatch("partition " .. partition .. ": (%d+)") do
        assert.is_true(message - last == 1 or message - last == 0)
        last, count = tonumber(message), count + 1
      end
      assert.equal(100, last)
      assert.is_true(count <= 101) -- only the message in hand at the kill may repeat
    end
  end)
end)
