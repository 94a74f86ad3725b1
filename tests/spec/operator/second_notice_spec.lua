local support = require "support"
local engines = require "support.engines"

describe("a forced release", function()
  local ENGINE = "0123456789abcdef"

  local function force_and_list_notices(redis)
    redis:call("HSET", "door", "ld:" .. ENGINE .. ":2a:1:host", "t5")
    redis:call("PEXPIRE", "door", 60000)
    local engine, notices = engines.connect(redis), {}
    local read_commands = redis:monitor()
    assert(engine:force_release "door")
    for _, command in ipairs(read_commands()) do
      if command[1] == "PUBLISH" and command[2] == "leasedog:engine:" .. ENGINE then
        table.insert(notices, command[3])
      end
    end
    return notices
  end

  it("tells a holder again that was not yet listening", function()
    assert.same({ "2a:door", "2a:door" }, force_and_list_notices(support.start_redis()))
  end)

  it("tells a holder that is listening once", function()
    local redis = support.start_redis()
    redis:subscribe("leasedog:engine:" .. ENGINE)
    assert.same({ "2a:door" }, force_and_list_notices(redis))
  end)
end)
