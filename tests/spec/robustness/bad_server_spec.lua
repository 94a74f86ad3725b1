local engines = require "support.engines"
local support = require "support"

local function address_space_bytes()
  return support.read_file("/proc/self/status"):match "VmPeak:%s*(%d+)" * 1024
end

local BAD_REPLIES = {
  ["another protocol"] = "HTTP/1.1 400 Bad Request\r\n\r\n",
  ["binary noise"] = "\255\0\254\r\n",
  ["a length that is no number"] = "$12x\r\n",
  ["a huge string"] = "$4000000000\r\n",
  ["a huge array"] = "*1000000000\r\n",
  ["arrays that are huge together"] = ("*1000000\r\n"):rep(6),
  ["deep nesting"] = ("*1\r\n"):rep(100),
  ["a line that never ends"] = "+" .. ("x"):rep(100000),
}

describe("a server that sends", function()
  for what, bytes in pairs(BAD_REPLIES) do
    it(what .. " is dropped, and the lock is kept over a new connection", function()
      local proxy = support.start_proxy(support.start_redis { expect_clean = true })
      local engine = engines.connect(proxy, "backoff = 10")
      local lock, events = engines.hold(engine, "door")
      local connection_count, bytes_before = proxy:connections(), address_space_bytes()

      proxy:garbage(bytes)
      engines.await_event(engine, events, "at_risk unreachable, recovered")
      assert.is_true(proxy:connections() > connection_count)
      assert.is_true(address_space_bytes() - bytes_before < 2 ^ 30)
      assert.is_true(lock:release { wait = "20s" })
    end)
  end

  it("a well-formed reply of the wrong shape grants nothing", function()
    local redis = support.start_redis()
    local proxy = support.start_proxy(redis)
    local engine = engines.connect(proxy)
    for _, answer in ipairs { "+OK\r\n", ":1\r\n", "*0\r\n", "*3\r\n:1\r\n:0\r\n*0\r\n" } do
      engines.hold(engine, "connected"):release { wait = "20s" }
      proxy:on_request { match = "door", answer = answer }
      local lock, outcome = engine:acquire("door", { wait = 0 })
      assert.same({ nil, "unavailable" }, { lock, outcome })
    end
  end)
end)
