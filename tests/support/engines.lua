-- Engines in the spec's own process, and ways to watch what they do.
local leasedog = require "leasedog"
local support = require "support"

local engines = {}

-- Nothing but a message or an expiry can wake a waiter within a test's time.
engines.NO_POLLING = 'retry_interval = "1h"'

-- Matches the channel that each engine has to itself, and not the roster's.
engines.OWN_CHANNELS = "leasedog:engine:[0-9a-f]*"

-- `target`, for an engine that neither has a gate nor restores, and that sends no checks of an era.
function engines.without_era(target)
  return { url = target.url .. "?restart_grace=0&eviction=accept" }
end

-- `target` has a url; `policy` is the inside of a policy's table. Closed when the test ends.
function engines.connect(target, policy, options)
  options = options or {}
  options.url, options.policy_source = target.url, policy and "return { " .. policy .. " }"
  local engine, outcome, detail = leasedog.connect(options)
  assert(engine, ("%s: %s"):format(outcome, detail))
  support.defer(function()
    engine:close()
  end)
  return engine
end

-- Waits on a condition while the engine's callbacks run.
function engines.await(engine, condition, what, timeout_ms)
  return support.wait_until(function()
    engine:dispatch(math.huge)
    return condition()
  end, what, timeout_ms)
end

-- Returns the lock, and a list that collects "at_risk <reason>", "recovered" and "lost <reason>".
function engines.hold(engine, name, options)
  local events = {}
  options = options or {}
  for _, event in ipairs { "at_risk", "recovered", "lost" } do
    options["on_" .. event] = function(_, reason)
      table.insert(events, reason and event .. " " .. reason or event)
    end
  end
  options.wait = options.wait or 20000
  return assert(engine:acquire(name, options)), events
end

function engines.await_event(engine, events, event)
  engines.await(engine, function()
    local trace = table.concat(events, ", ")
    return trace:find(event, 1, true), trace
  end, event)
end

-- Starts a wait. Its `answer()` waits for the lock, or for nil, outcome and detail.
function engines.start_waiting(engine, name, options)
  local waiter = {}
  waiter.pending = assert(engine:acquire_async(name, options, function(...)
    assert(not waiter.result, "a request got two outcomes")
    waiter.result = { ... }
  end))
  function waiter.answer()
    return unpack(engines.await(engine, function()
      return waiter.result
    end, "the outcome for " .. tostring(name)), 1, 3)
  end
  return waiter
end

-- Takes name1 to name<count>, and returns the locks.
function engines.hold_many(engine, name, count, options)
  local locks = {}
  local function keep(lock, outcome, detail)
    locks[#locks + 1] = lock or error(outcome .. ": " .. detail)
  end
  for i = 1, count do
    assert(engine:acquire_async(name .. i, options, keep))
  end
  engines.await(engine, function()
    return #locks == count, #locks
  end, "every grant", 120000)
  return locks
end

function engines.outcome(value, outcome)
  return value and "ok" or outcome
end

function engines.channel_of(name)
  return "redisson_lock__channel:{" .. name .. "}"
end

function engines.await_subscribers(redis, name, count)
  support.wait_until(function()
    return redis:call("PUBSUB", "NUMSUB", engines.channel_of(name))[2] == count
  end, count .. " subscribers for " .. name)
end

function engines.await_free(redis, name)
  support.wait_until(function()
    return redis:call("EXISTS", name) == 0
  end, name .. " to be free")
end

-- Waits until `command` has run `count` more times.
function engines.await_calls(redis, command, count)
  local wanted = redis:calls(command) + count
  support.wait_until(function()
    return redis:calls(command) >= wanted
  end, count .. " calls of " .. command)
end

-- Waits until Redis has prolonged the key `name` `count` more times.
function engines.await_renewals(redis, name, count)
  local read, seen_count = redis:monitor(), 0
  support.wait_until(function()
    for _, command in ipairs(read()) do
      seen_count = seen_count + (command[1] == "PEXPIRE" and command[2] == name and 1 or 0)
    end
    return seen_count >= count, seen_count
  end, count .. " renewals of " .. name)
end

-- Has Redis load the scripts, so that each step of a lock is one request from here on.
function engines.warm_up(engine)
  assert(engine:acquire("warm-up"):release { wait = true })
end

return engines
