-- The faults. `start(world, lasts_ms)` injects one, and may return a function that ends it.
--   needs_proxy  it acts on a worker's proxy
--   is_on_redis  it acts on Redis, and may coincide with one that acts on a worker
--   is_lossy     Redis may lose locks that nobody puts back, so exclusion is not promised around it
--   wipes        Redis certainly loses every lock
--   is_guarded   although it is lossy, exclusion and the order of tokens are promised
--   set          the value of FAULTS that chooses it, unless that is "ordinary"
-- `prepare(world)` runs before the fault counts as begun, and `settle(world)` after its end.
-- forgettings.lua has the faults after which holders put their locks back.
local support = require "support"
local random = require "faults.random"

local CLOCK_STEP_S = 300
local SETTINGS_KNOWN_MS = 2200 -- An engine learns the server's settings within two checks.

local SPIN = [[
  local function now_ms() local time = redis.call("TIME") return time[1] * 1e3 + time[2] / 1e3 end
  local until_ms = now_ms() + ARGV[1]
  while now_ms() < until_ms do end
]]

-- A fenced lock's counter stays, or its tokens would start again.
local DELETE_MATCHES = [[
  for _, key in ipairs(redis.call("KEYS", ARGV[1])) do
    if not key:find("^redisson_lock_token:") then redis.call("DEL", key) end
  end
]]

local function any_direction()
  return random.pick { "requests", "replies" }
end

-- `inject` returns true if only a cut can end the fault.
local function on_proxy(name, inject)
  local function start(world, lasts_ms)
    local worker = world:any_worker()
    -- Without a cut, what was held back lands late.
    local cuts_first = inject(worker.proxy, lasts_ms, world) or random.chance(0.3)
    return function()
      if cuts_first then
        worker.proxy:cut()
      end
      world:heal(worker)
    end
  end
  return { name = name, start = start, needs_proxy = true }
end

local function on_request(name, action)
  return on_proxy(name, function(proxy, lasts_ms, world)
    local lock_names = world.family.name .. ":"
    proxy:on_request { match = lock_names, [action] = any_direction(), ms = lasts_ms, times = 2 }
    return action == "drop" or action == "cut"
  end)
end

local function pause(target)
  target:pause()
  return function()
    target:resume()
  end
end

-- Sets the soft limit, and returns the one before.
local function limit_descriptors(process, most)
  local before = support.read_file("/proc/" .. process.pid .. "/limits"):match "open files%s+(%w+)"
  support.spawn({ "prlimit", "--pid", process.pid, "--nofile=" .. most .. ":" }):succeed()
  return before
end

return {
  {
    name = "SIGSTOP of a worker",
    start = function(world)
      return pause(world:any_worker().process)
    end,
  },
  {
    name = "SIGKILL of a worker",
    start = function(world)
      local worker = world:any_worker()
      worker.process:kill()
      table.insert(world.kills_ms, support.now_ms())
      return function()
        world:start_worker(worker)
      end
    end,
  },
  {
    name = "a worker's wall clock steps",
    start = function(world)
      world:any_worker().clock:step(random.pick { -CLOCK_STEP_S, CLOCK_STEP_S })
    end,
  },
  {
    name = "a worker has no descriptors to reconnect with",
    start = function(world)
      local worker = world:any_worker()
      worker.process:expect "started"
      local most = limit_descriptors(worker.process, 0)
      if worker.proxy then
        worker.proxy:cut()
      end
      return function()
        limit_descriptors(worker.process, most)
      end
    end,
  },

  on_proxy("black hole", function(proxy)
    proxy:black_hole()
  end),
  on_proxy("one-way loss", function(proxy)
    proxy:black_hole(any_direction())
  end),
  on_proxy("unequal delays", function(proxy)
    proxy:delay(random.between(20, 150), any_direction())
    proxy:skew(random.between(0, 100), random.between(0, 1))
  end),
  on_proxy("a slow link", function(proxy)
    proxy:throttle(random.pick { 2000, 10000, 50000 }, any_direction())
  end),
  on_proxy("connections refused", function(proxy)
    proxy:refuse()
    proxy:cut()
  end),
  on_proxy("garbage", function(proxy)
    proxy:garbage(random.pick { "\0\255 not RESP\r\n", "*2147483647\r\n", "$9999999999\r\n" })
  end),
  on_request("a request or its reply is dropped", "drop"),
  on_request("a request or its reply is late", "delay"),
  on_request("a cut at a request or its reply", "cut"),

  {
    name = "SIGSTOP of Redis",
    is_on_redis = true,
    start = function(world)
      return pause(world:any_primary())
    end,
  },
  {
    name = "CLIENT KILL",
    is_on_redis = true,
    start = function(world)
      world:any_primary():call("CLIENT", "KILL", "TYPE", random.pick { "normal", "pubsub" })
    end,
  },
  {
    name = "CLIENT PAUSE",
    is_on_redis = true,
    start = function(world, lasts_ms)
      world:any_primary():call("CLIENT", "PAUSE", lasts_ms, random.pick { "WRITE", "ALL" })
    end,
  },
  {
    name = "SCRIPT FLUSH",
    is_on_redis = true,
    start = function(world)
      world:any_primary():call("SCRIPT", "FLUSH")
    end,
  },
  {
    name = "BUSY",
    is_on_redis = true,
    start = function(world, lasts_ms)
      local redis = world:any_primary()
      redis.admin:send("EVAL", SPIN, 0, lasts_ms)
      return function()
        assert(redis.admin:receive() == false, "the busy script failed")
      end
    end,
  },
  {
    name = "OOM",
    is_on_redis = true,
    start = function(world)
      local redis = world:any_primary()
      redis:call("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", 1)
      return function()
        redis:call("CONFIG", "SET", "maxmemory", 0)
      end
    end,
  },

  {
    name = "DEL of held locks",
    set = "deletion",
    is_lossy = true,
    wipes = true,
    start = function(world)
      world:any_primary():call("EVAL", DELETE_MATCHES, 0, "*" .. world.family.name .. ":*")
    end,
  },
  {
    name = "eviction",
    set = "forgetting",
    is_lossy = true,
    is_guarded = true,
    wipes = true,
    prepare = function(world)
      local redis = world:any_primary()
      redis:call("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", "1gb")
      support.sleep(SETTINGS_KNOWN_MS)
    end,
    start = function(world)
      world:any_primary():call("CONFIG", "SET", "maxmemory", 1)
      return function()
        world:any_primary():call("CONFIG", "SET", "maxmemory", "1gb")
      end
    end,
    settle = function(world)
      world:await_kept_locks()
      world:any_primary():call("CONFIG", "SET", "maxmemory", 0)
    end,
  },
  {
    name = "Redis's wall clock steps forward",
    is_lossy = true,
    wipes = true,
    start = function(world)
      world.redis_clock:step(CLOCK_STEP_S)
    end,
  },
  {
    name = "Redis's wall clock steps back, then returns",
    is_lossy = true,
    start = function(world)
      world.redis_clock:step(-CLOCK_STEP_S)
      return function()
        world.redis_clock:step(CLOCK_STEP_S)
      end
    end,
  },
}
