local support = require "support"
local engines = require "support.engines"

local leasedog = require "leasedog"

describe("bad input", function()
  local redis, engine, read_commands

  before_each(function()
    redis = support.start_redis()
    engine = engines.connect(redis)
    read_commands = redis:monitor_locks()
  end)

  local function assert_refused(patterns, lock, outcome, detail)
    assert.same({ nil, "invalid" }, { lock, outcome })
    for _, pattern in ipairs(patterns) do
      assert.matches(pattern, detail:lower())
    end
    for _, command in ipairs(read_commands()) do
      assert.is_nil(command[1]:find "^EVAL", command.line)
    end
  end

  it("refuses an empty name and one over 1,024 bytes", function()
    assert_refused({ "empty", "1,?024" }, engine:acquire "")
    assert_refused({ "1,?025", "1,?024" }, engine:acquire(("x"):rep(1025)))
  end)

  local LEASES = {
    { 0, "%f[%d]0%f[%D]" },
    { -1, "%-1" },
    { 0 / 0, "nan" },
    { 99, "99" },
    { "99ms", "99" },
    { 30 * 86400000 + 1, "2592000001" },
    { 2 ^ 63, "9%.?22" },
    { math.huge, "inf" },
  }
  for _, case in ipairs(LEASES) do
    it("refuses a lease of " .. case[1] .. ", naming it and the range", function()
      assert_refused({ case[2], "100 ?ms", "30 ?d" }, engine:acquire("door", { lease = case[1] }))
    end)
  end

  it("accepts the shortest and the longest lease", function()
    assert(engine:acquire("short", { lease = 100 }))
    assert(engine:acquire("long", { lease = 30 * 86400000 }):is_held())
    assert.near(30 * 86400000, redis:call("PTTL", "long"), 60000)
  end)

  it("refuses a malformed URL without showing its password", function()
    local address = "127.0.0.1:" .. redis.port
    local urls = { "http://:hunter2@" .. address, "redis://:hunter2@" .. address .. "/x" }
    table.insert(urls, "redis://:hunter2@" .. address .. "0000")
    for _, url in ipairs(urls) do
      local opened, outcome, detail = leasedog.connect(url)
      assert_refused({ "url" }, opened, outcome, detail)
      assert.not_matches("hunter2", detail)
    end
  end)

  it("reports a wrong password as denied, and shows it in no message or log", function()
    local guarded, log = support.start_redis { password = "right" }, {}
    local options = { wait = false }
    function options.log(_, message)
      table.insert(log, message)
    end
    local stranger = engines.connect({ url = guarded.url:gsub("right", "hunter2") }, nil, options)
    local _, outcome, detail = stranger:acquire "door"
    stranger:close()
    assert.equal("denied", outcome)
    assert.matches("WRONGPASS", table.concat(log))
    assert.not_matches("hunter2", detail .. table.concat(log))
    assert(engines.connect(guarded):try "door")
  end)
end)
