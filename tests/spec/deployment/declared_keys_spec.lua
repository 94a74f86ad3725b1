local support = require "support"
local engines = require "support.engines"

local KEYLESS = { TIME = true, PUBLISH = true, INFO = true, PUBSUB = true }

-- Some hosts refuse a script that touches a key which is not in its KEYS.
describe("the scripts", function()
  local function contend(holder, rival, kind)
    local permits = kind == "permit" and 1 or nil
    local lock = assert(holder:acquire(kind, { kind = kind, permits = permits }))
    local rivals_kind = kind == "read" and "write" or kind
    local waiter = engines.start_waiting(rival, kind, { kind = rivals_kind, permits = permits })
    local before_ms = lock:lease_left_ms()
    support.wait_until(function()
      local left_ms, earlier_ms = lock:lease_left_ms(), before_ms
      before_ms = left_ms
      return left_ms > earlier_ms
    end, "a renewal")
    lock:release()
    assert(waiter.answer()):release { wait = true, cooldown = 100 }
  end

  it("declare every key whose name the client can know", function()
    local redis = support.start_redis()
    local holder, rival = engines.connect(redis, "lease = 900"), engines.connect(redis)
    local read_commands = redis:monitor()
    for _, kind in ipairs { "exclusive", "fenced", "fair", "read", "write", "permit", "leader" } do
      contend(holder, rival, kind)
    end

    local declared, checked_count = {}, 0
    for _, command in ipairs(read_commands()) do
      if command[1]:find "^EVAL" then
        declared = {}
        for i = 4, 3 + command[3] do
          declared[command[i]] = true
        end
      elseif command.line:find "%[%d+ lua%]" and not KEYLESS[command[1]] then
        -- Redisson's form names a key after each reader, and only Redis knows the others.
        assert(declared[command[2]] or command[2]:find ":rwlock_timeout:", command.line)
        checked_count = checked_count + 1
      end
    end
    assert.is_true(checked_count > 100)
  end)
end)
