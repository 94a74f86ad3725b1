-- Scenes in which Redis forgets its locks. A scene is one way of forgetting, with one twist.
local support = require "support"
local random = require "faults.random"

local forgettings = {}

-- The gate's shortest wait, and an absence that outlasts it but not a kept lock's lease.
local LEAST_GRACE_MS, ABSENCE_MS = 1500, 2000
local AGE_MS = 300 -- of a snapshot, or of what a replica has

local function each_primary(world, action)
  for _, redis in ipairs(world.deployment.primaries()) do
    action(redis)
  end
end

local function restart(world, keeps_snapshot)
  local primaries = world.deployment.primaries()
  for _, redis in ipairs(primaries) do
    redis:stop()
  end
  support.sleep(random.between(0, 150))
  for _, redis in ipairs(primaries) do
    if not keeps_snapshot then
      os.remove(redis.dir .. "/dump.rdb")
    end
    redis:restart()
  end
  world.deployment.await_health()
end

-- `prepare(world)` harms no lock. `forget(world, prepared)` returns once Redis is whole again.
local empty_restart = { name = "an empty restart", forget = restart }

local old_snapshot = {
  name = "a restart from an old snapshot",
  prepare = function(world)
    each_primary(world, function(redis)
      redis:call "SAVE"
    end)
    support.sleep(AGE_MS)
    return true
  end,
  forget = restart,
}

local flush = {
  name = "a flush",
  is_flush = true,
  forget = function(world)
    local command = random.pick { "FLUSHALL", "FLUSHDB" }
    each_primary(world, function(redis)
      -- Requests pile up during the sleep, so some that were sent before the flush land after it.
      redis:call "MULTI"
      redis:call("DEBUG", "SLEEP", 0.02)
      redis:call(command)
      redis:call "EXEC"
    end)
  end,
}

-- The replica goes back to a snapshot, as if another replica had confirmed the grants since.
local promotion = {
  name = "the promotion of a replica that lacks grants",
  prepare = function(world)
    local primary, replica = world.deployment.pair(world.family.name .. ":kept:1")
    replica:call "SAVE"
    support.sleep(AGE_MS)
    return { primary = primary, replica = replica }
  end,
  forget = function(world, pair)
    pair.primary:stop()
    pair.replica:call("DEBUG", "RELOAD", "NOSAVE")
    world.deployment.promote(pair.replica, pair.primary)
    world.deployment.await_health()
  end,
}

-- Each of these hinders a worker, and returns what ends that.
local function stop(_, worker)
  worker.process:pause()
  return function()
    worker.process:resume()
  end
end

local function on_link(inject)
  return function(world, worker)
    if not worker.proxy then
      return stop(world, worker)
    end
    inject(worker.proxy, world)
    support.sleep(50) -- for something to be held back
    return function()
      world:heal(worker)
    end
  end
end

local cut_off = on_link(function(proxy)
  proxy:black_hole()
end)

-- Only two connections are held up, so the gate may open before their traffic lands.
local delay_traffic = on_link(function(proxy, world)
  local direction = random.pick { "requests", "requests", "replies" }
  proxy:on_request { match = world.family.name .. ":", delay = direction, ms = 60000, times = 2 }
end)

local function keep_away(world, worker)
  return random.pick { stop, cut_off }(world, worker)
end

local plain = { name = "by itself" }
local absence = { name = "while a holder is away", hinder = keep_away, lasts_ms = { ABSENCE_MS } }
local lateness = {
  name = "with late traffic from before it",
  hinder = delay_traffic,
  lasts_ms = { 50, LEAST_GRACE_MS / 2, ABSENCE_MS },
}
local repetition = {
  name = "and another forgetting during the recovery, while a holder is away",
  hinder = keep_away,
  lasts_ms = { ABSENCE_MS },
  repeats = true,
}

local function forget(world, way, prepared, scene, log)
  local forgetting = { started_ms = support.now_ms(), scene = scene }
  forgetting.may_go_unnoticed = way.is_flush and world.deployment.overlooks_flushes
  table.insert(log, ("  %.1f:   Redis forgets by %s"):format(forgetting.started_ms, way.name))
  way.forget(world, prepared)
  forgetting.reachable_ms = support.now_ms()
  table.insert(world.forgettings, forgetting)
  return forgetting
end

local function play(way, twist, world, log)
  world:await_kept_locks()
  local scene, worker = { started_ms = support.now_ms() }, world:any_worker()
  table.insert(log, ("  %.1f: %s, %s"):format(scene.started_ms, way.name, twist.name))
  local prepared = way.prepare and way.prepare(world)
  local relent = twist.hinder and twist.hinder(world, worker)
  local last = forget(world, way, prepared, scene, log)
  if twist.repeats then
    local next_way = random.pick { empty_restart, old_snapshot, flush }
    support.sleep(random.between(0, LEAST_GRACE_MS / 2))
    prepared = next_way.prepare and next_way.prepare(world)
    last.calm_until_ms = support.now_ms()
    last = forget(world, next_way, prepared, scene, log)
  end
  if relent then
    support.sleep(random.pick(twist.lasts_ms))
    relent()
    scene.hindered, scene.relented_ms = worker.name, support.now_ms()
    table.insert(log, ("  %.1f:   %s is back"):format(scene.relented_ms, worker.name))
  end
  support.sleep(last.reachable_ms + LEAST_GRACE_MS - support.now_ms())
  world:await_open_gates()
  last.opened_ms = support.now_ms()
  support.sleep(world.lease_ms / 3)
  scene.reachable_ms = support.now_ms()
  last.calm_until_ms = scene.reachable_ms
  table.insert(world.upsets, scene)
end

local function step(way, twist)
  return {
    play = function(world, log)
      play(way, twist, world, log)
    end,
  }
end

-- Every way once and every twist once. The seed pairs them.
function forgettings.steps()
  local steps, twists = {}, random.shuffled { plain, absence, lateness, repetition }
  for i, way in ipairs { empty_restart, old_snapshot, flush, promotion } do
    steps[i] = step(way, twists[i])
  end
  return steps
end

-- The scene in which only the gate keeps a rival out.
function forgettings.absence()
  return step(empty_restart, absence)
end

return forgettings
