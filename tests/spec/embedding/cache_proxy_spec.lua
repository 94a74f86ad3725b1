local support = require "support"
local uv = require "luv"

-- It records what it is asked for, and answers when it is told to.
local function start_origin()
  local origin = { listener = uv.new_tcp(), requests = {} }
  assert(origin.listener:bind("127.0.0.1", 0))
  origin.port = origin.listener:getsockname().port
  origin.listener:listen(128, function()
    local peer = uv.new_tcp()
    origin.listener:accept(peer)
    peer:read_start(function(_, line)
      peer:read_stop()
      table.insert(origin.requests, { peer = peer, key = line:match "%S+" })
    end)
  end)
  support.defer(function()
    origin.listener:close()
    uv.run "nowait" -- luv crashes at exit over a close that has not finished
  end)
  function origin.answer(index)
    local request = origin.requests[index]
    request.peer:write("value of " .. request.key, function()
      request.peer:close()
    end)
  end
  return origin
end

local function get(port, key, answers)
  local client, answer = uv.new_tcp(), ""
  client:connect("127.0.0.1", port, function()
    client:write(key .. "\n")
    client:read_start(function(_, chunk)
      if chunk then
        answer = answer .. chunk
      else
        client:close()
        table.insert(answers, answer)
      end
    end)
  end)
end

local function wait_for(list, count)
  support.wait_until(function()
    uv.run "nowait"
    return #list >= count
  end, count .. " of them")
end

describe("the libev proxy example", function()
  local function start_instance(url, origin, cache)
    local port = support.free_port()
    local argv = { support.paths.example "cache_proxy", port, origin.port, cache }
    local instance = support.spawn(argv, { env = { LEASEDOG_URL = url } })
    instance:expect "listening"
    instance.port = port
    return instance
  end

  it("fills a cold key once across three instances", function()
    local redis, origin, cache = support.start_redis(), start_origin(), support.temp_dir()
    local instances, answers = {}, {}
    for i = 1, 3 do
      instances[i] = start_instance(redis.url, origin, cache)
    end
    for i = 1, 90 do
      get(instances[i % 3 + 1].port, "cold", answers)
    end
    support.wait_until(function()
      uv.run "nowait"
      return redis:call("PUBSUB", "NUMSUB", "redisson_lock__channel:{fill:cold}")[2] == 3
    end, "every instance to wait for the fill")
    wait_for(origin.requests, 1)
    origin.answer(1)
    wait_for(answers, 90)

    assert.equal(1, #origin.requests)
    for _, answer in ipairs(answers) do
      assert.equal("value of cold", answer)
    end
    for _, instance in ipairs(instances) do
      instance:signal "TERM"
      instance:succeed()
    end
    redis:assert_clean()
  end)

  it("still serves while Redis is down", function()
    local origin, answers = start_origin(), {}
    local url = "unix://" .. support.temp_dir() .. "/no-redis"
    get(start_instance(url, origin, support.temp_dir()).port, "cold", answers)
    wait_for(origin.requests, 1)
    origin.answer(1)
    wait_for(answers, 1)
    assert.same({ "value of cold" }, answers)
  end)
end)
