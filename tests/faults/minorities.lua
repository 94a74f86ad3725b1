-- A quorum, and what a minority of its servers may do without anybody's noticing.
local support = require "support"
local quorums = require "support.quorum"
local random = require "faults.random"

local minorities = {}

local MOST_SKEW_S = 300
local RECORD_KEY = "leasedog:tokens:era:quorum"
local VOTE_TIMEOUT_MS = 30000 -- A server waits out the leases of a worker that was killed.

-- Stands for a worker's whole link, and passes each call to the proxy before each server.
local function as_one(proxies)
  return setmetatable({}, {
    __index = function(_, method)
      return function(_, ...)
        for _, proxy in ipairs(proxies) do
          proxy[method](proxy, ...)
        end
      end
    end,
  })
end

-- An odd seed has three servers, and an even one five. No two of their clocks agree.
function minorities.start_quorum(options, seed)
  local quorum = quorums.start(seed % 2 == 1 and 3 or 5, function()
    local clock = support.new_wall_clock()
    clock:step(random.between(-MOST_SKEW_S, MOST_SKEW_S))
    return { args = options.args, env = clock.env }
  end)
  local routes = {}
  return {
    quorum = quorum,
    routes = routes,
    revived_until_ms = 0,
    title = "a quorum of " .. #quorum.servers,
    primaries = function()
      return quorum.servers
    end,
    route = function()
      local target, proxies = quorum:behind_proxies()
      table.insert(routes, proxies)
      return target.url, as_one(proxies)
    end,
    await_health = function()
      quorum:await_votes(VOTE_TIMEOUT_MS)
    end,
  }
end

-- Each of these harms one server, and returns what ends that.
local function freeze(deployment, index)
  local server = deployment.quorum.servers[index]
  server:pause()
  return function()
    server:resume()
  end
end

-- A snapshot brings back holders and waiters that have left since. Until they lapse, the server has
-- still failed for their name, so the next fault would take a majority.
local function note_revived_keys(deployment, server)
  for _, key in ipairs(server:call("KEYS", "*:paced:*")) do
    if not key:find "^leasedog" or key:find "^leasedog_rwlock" then
      local until_ms = server:call("PTTL", key) + support.now_ms()
      deployment.revived_until_ms = math.max(deployment.revived_until_ms, until_ms)
    end
  end
end

local function kill(keeps_snapshot)
  return function(deployment, index)
    local server = deployment.quorum.servers[index]
    local run = server:call("HGET", RECORD_KEY, "run")
    os.remove(server.dir .. "/dump.rdb")
    if keeps_snapshot then
      server:call "SAVE"
      support.sleep(100)
    end
    server:stop()
    return function()
      server:restart()
      if keeps_snapshot then
        note_revived_keys(deployment, server)
      end
      support.wait_until(function()
        return (server:try("HGET", RECORD_KEY, "run") or run) ~= run
      end, "a restarted server's new run")
    end
  end
end

local function restart_at_once(deployment, index)
  kill(false)(deployment, index)()
  return function() end
end

local function cut_links(proxies, is_silent)
  for _, proxy in ipairs(proxies) do
    if is_silent then
      proxy:black_hole(random.pick { "requests", "replies", false } or nil)
    else
      proxy:refuse()
      proxy:cut()
    end
  end
  return function()
    for _, proxy in ipairs(proxies) do
      proxy:heal()
    end
  end
end

local function cut_off(is_silent)
  return function(deployment, index)
    local proxies = {}
    for i, route in ipairs(deployment.routes) do
      proxies[i] = route[index]
    end
    return cut_links(proxies, is_silent)
  end
end

local function any_minority(deployment)
  local indexes = {}
  for i = 1, #deployment.quorum.servers do
    indexes[i] = i
  end
  return { unpack(random.shuffled(indexes), 1, (#indexes - 1) / 2) }
end

-- `inject(deployment)` returns a list of functions that end it.
local function fault(name, inject)
  local function start(world)
    local endings = inject(world.deployment)
    return function()
      for _, ending in ipairs(endings) do
        ending()
      end
    end
  end
  local function settle(world)
    world.deployment.await_health()
    world:await_every_vote()
    support.wait_until(function()
      return support.now_ms() > world.deployment.revived_until_ms
    end, "what a snapshot brought back to lapse")
  end
  return { name = name, start = start, settle = settle }
end

local function on_minority(name, ...)
  local harms = { ... }
  return fault("a minority " .. name, function(deployment)
    local endings = {}
    for i, index in ipairs(any_minority(deployment)) do
      endings[i] = random.pick(harms)(deployment, index)
    end
    return endings
  end)
end

minorities.faults = {
  on_minority("is frozen", freeze),
  on_minority("is killed, and comes back empty", kill(false)),
  on_minority("is killed, and comes back with an old snapshot", kill(true)),
  on_minority("restarts empty at once", restart_at_once),
  on_minority("refuses connections", cut_off(false)),
  on_minority("is cut off in silence", cut_off(true)),
  on_minority("fails in any ways", freeze, kill(false), kill(true), cut_off(false), cut_off(true)),
}

-- Together these may be a majority. A vote that its worker can no longer take back then keeps out
-- a rival that needs that server, for a lease. So only exclusion and tokens are promised.
minorities.uneven_faults = {
  fault("each worker is cut off from a minority of its own", function(deployment)
    local endings = {}
    for _, route in ipairs(deployment.routes) do
      for _, index in ipairs(any_minority(deployment)) do
        endings[#endings + 1] = cut_links({ route[index] }, random.chance(0.5))
      end
    end
    return endings
  end),
}

return minorities
