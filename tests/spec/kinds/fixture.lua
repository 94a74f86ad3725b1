-- What the specs of the lock family share.
local engines = require "support.engines"
local support = require "support"

local fixture = {}

fixture.EXCLUSIVE_KINDS = { "exclusive", "fenced", "fair", "write", "permit" }
fixture.KINDS = { "read", unpack(fixture.EXCLUSIVE_KINDS) }

-- Options for `kind`; a permit is the only one of its semaphore.
function fixture.as(kind, options)
  options = options or {}
  options.kind, options.permits = kind, kind == "permit" and (options.permits or 1) or nil
  return options
end

-- Options for a request that a holder of `kind` keeps out.
function fixture.against(kind, options)
  return fixture.as(kind == "read" and "write" or kind, options)
end

function fixture.release(lock)
  assert(lock:release { wait = 20000 })
end

-- The outcome of one try, which is undone if it succeeds.
function fixture.probe(engine, name, options)
  local lock, outcome, detail = engine:try(name, options)
  if lock then
    fixture.release(lock)
  end
  return outcome or "ok", detail
end

function fixture.await_reply(redis, expected, ...)
  local command = { ... }
  support.wait_until(function()
    local reply = redis:call(unpack(command))
    return reply == expected, reply
  end, table.concat(command, " ") .. " to give " .. tostring(expected))
end

-- An engine subscribes to its own channel along with its first request.
function fixture.await_listening_for_force(redis)
  support.wait_until(function()
    return #redis:call("PUBSUB", "CHANNELS", engines.OWN_CHANNELS) > 0
  end, "the holder's own channel")
end

function fixture.server_ms(redis)
  local time = redis:call "TIME"
  return time[1] * 1000 + time[2] / 1000
end

-- A process with an `engine` whose lease is a second. It runs `source`, and then stays alive.
function fixture.spawn(redis, source, options)
  local prelude = [[local engine = assert(require("leasedog").connect {
    url = %q, policy_source = "return { lease = 1000 }" }) ]]
  local ending = ' print("ready") io.stdout:flush() engine:sleep("1 min")'
  local child = support.spawn_lua(prelude:format(redis.url) .. source .. ending, options)
  child:expect "ready"
  return child
end

-- Has each engine start `worker_count` loops of `turn_count` turns, and waits for them all.
-- `request(worker)` gives the name and options; `during(lock)` runs in each turn, and may sleep.
function fixture.take_turns(all, worker_count, turn_count, request, during)
  local running_count = #all * worker_count
  for index, engine in ipairs(all) do
    for worker = 1, worker_count do
      engine:spawn(function()
        for _ = 1, turn_count do
          local lock = assert(engine:acquire(request(index * worker_count + worker)))
          during(lock, engine)
          lock:release()
        end
        running_count = running_count - 1
      end)
    end
  end
  local deadline_ms = support.now_ms() + 60000
  while running_count > 0 do
    assert(support.now_ms() < deadline_ms, running_count .. " workers never finished")
    for _, engine in ipairs(all) do
      engine:sleep(1)
    end
  end
end

function fixture.connect_several(redis, count, policy)
  local all = {}
  for index = 1, count do
    all[index] = engines.connect(redis, policy)
  end
  return all
end

-- Returns a function that runs again the script calls that Redis has run since, as late copies.
function fixture.record_calls(redis)
  local monitor, calls = redis:monitor_locks(), nil
  return function()
    calls = calls or monitor()
    return function()
      local count = 0
      for _, call in ipairs(calls) do
        if call[1]:find "^EVAL" then
          redis:call(unpack(call))
          count = count + 1
        end
      end
      assert(count > 0, "no script call was recorded")
    end
  end
end

return fixture
