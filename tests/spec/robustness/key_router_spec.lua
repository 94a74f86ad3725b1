local engines = require "support.engines"
local key_router = require "support.key_router"
local support = require "support"

local NAME_COUNT = 20
local KINDS = { "exclusive", "fenced", "fair", "write", "leader" }

-- Asks for every name in one turn, and returns the lock or the outcome for each.
local function try_all(engine, kind, step)
  local waiters, results = {}, {}
  for i = step > 0 and 1 or NAME_COUNT, step > 0 and NAME_COUNT or 1, step do
    waiters[i] = engines.start_waiting(engine, kind .. i, { kind = kind, wait = 0 })
  end
  for i, waiter in ipairs(waiters) do
    local lock, outcome = waiter.answer()
    results[i] = lock or outcome
  end
  return results
end

for what, passes_keyless in pairs { refuses = false, ["passes on"] = true } do
  describe("a proxy that routes by the first key, and " .. what .. " HELLO and INFO,", function()
    local servers, router

    before_each(function()
      servers = { support.start_redis(), support.start_redis() }
      router = key_router.start(servers, passes_keyless)
    end)

    local function server_of(name)
      return servers[key_router.index_of(name, #servers)]
    end

    it("gives a name one holder at a time, with rising tokens", function()
      local rivals = { engines.connect(router), engines.connect(router) }
      -- One server's tokens are far ahead, so a name that changed servers would see them fall.
      servers[1]:call("SET", "leasedog:tokens", "8000000000000000")
      for _, kind in ipairs(KINDS) do
        local tokens = {}
        for round = 1, 4 do
          local step = round % 2 == 0 and 1 or -1
          local locks = try_all(rivals[round % 2 + 1], kind, step)
          for i, refusal in ipairs(try_all(rivals[2 - round % 2], kind, -step)) do
            assert.equal("busy", refusal, kind .. i)
            assert.equal(1, server_of(kind .. i):call("EXISTS", kind .. i))
            assert.is_true(locks[i]:token_number() > (tokens[i] or 0))
            tokens[i] = locks[i]:token_number()
          end
          for _, lock in ipairs(locks) do
            assert(lock:release { wait = true })
          end
        end
      end
    end)

    it("respects a lock that another client took through it", function()
      for i = 1, NAME_COUNT do
        server_of("exclusive" .. i):call("HSET", "exclusive" .. i, "java:1", 1)
        server_of("exclusive" .. i):call("PEXPIRE", "exclusive" .. i, 60000)
      end
      for _, refusal in ipairs(try_all(engines.connect(router), "exclusive", 1)) do
        assert.equal("busy", refusal)
      end
    end)

    it("renews and releases many locks of each kind together", function()
      local engine = engines.connect(router, "lease = 20000, renew_ratio = 0.01")
      local locks = {}
      for _, kind in ipairs { "exclusive", "read", "permit" } do
        local options = { kind = kind, permits = kind == "permit" and 2 or nil }
        for _, lock in ipairs(engines.hold_many(engine, kind, NAME_COUNT, options)) do
          locks[lock] = lock:lease_left_ms() + support.now_ms()
        end
      end
      for lock, first_deadline_ms in pairs(locks) do
        engines.await(engine, function()
          assert(lock:is_held(), lock:name())
          return lock:lease_left_ms() + support.now_ms() > first_deadline_ms + 100
        end, "a renewal")
      end
      engine:close()
      assert.same({ {}, {} }, { servers[1]:lock_keys(), servers[2]:lock_keys() })
    end)
  end)
end
