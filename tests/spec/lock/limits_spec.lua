local support = require "support"
local engines = require "support.engines"

local outcome = engines.outcome

describe("an engine's limits", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("refuses past max_locks at once, even while Redis is stopped, until there is room", function()
    local engine = engines.connect(redis, nil, { max_locks = 3 })
    local locks = engines.hold_many(engine, "seat:", 2)
    engines.start_waiting(engine, "seat:1")
    redis:pause()
    local _, refusal, detail = engine:acquire "door"
    assert.equal("exhausted", refusal)
    assert.matches("max_locks", detail)
    assert.matches("3", detail)
    redis:resume()
    assert(locks[2]:release { wait = true })
    assert.equal("ok", outcome(engine:try "door"))
  end)

  it("delivers every one of 100,000 losses", function()
    local target = { url = redis.url .. "?restart_grace=0" }
    local engine, lost, options = engines.connect(target, "lease = '10 min'"), 0, {}
    function options.on_lost(_, reason)
      lost = lost + (reason == "deleted" and 1 or 0)
    end
    engines.hold_many(engine, "seat:", 100000, options)
    redis:restart()
    engines.await(engine, function()
      return lost == 100000, lost
    end, "every loss", 120000)
  end)

  it("keeps memory flat and paces its retries while Redis is down", function()
    local proxy = support.start_proxy(redis)
    proxy:refuse()
    local child = support.spawn_lua([[
      local engine = require("leasedog").connect { url = arg[1], wait = false }
      for i = 1, 1000 do engine:acquire_async("waiting:" .. i, print) end
      while io.read() do
        for round = 1, 50 do
          local open = 1000
          local function on_refused() open = open - 1 end
          for i = 1, open do
            engine:acquire_async(round .. ":" .. i, { wait = 1 }, on_refused)
          end
          engine:acquire_async("tried", { wait = 0 }, function() end)
          repeat engine:sleep(1) until open == 0
          collectgarbage()
        end
        print "done"
      end
    ]], { args = { proxy.url }, stdin = true, env = { ASAN_OPTIONS = "quarantine_size_mb=1" } })
    local started_ms, resident_bytes = support.now_ms(), {}
    for round = 1, 4 do
      child:write "\n"
      child:expect(("done\n"):rep(round), "stdout", 60000)
      resident_bytes[round] = support.resident_bytes(child.pid)
    end
    local bytes_per_request = (resident_bytes[4] - resident_bytes[1]) / 150000
    assert.is_true(bytes_per_request < 32, bytes_per_request .. " bytes kept for each request")
    local connections = proxy:connections()
    assert.is_true(connections < 20 + (support.now_ms() - started_ms) / 100, connections)
  end)
end)
