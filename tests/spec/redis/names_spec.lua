local support = require "support"

local HOLDER = [[
  io.stdout:setvbuf "line"
  local engine = assert(require("leasedog").connect { url = arg[1], policy_source = arg[2] })
  local function say(word) return function() print(word) end end
  assert(engine:acquire("door", { on_lost = say "lost", on_recovered = say "recovered" }))
  print "holding"
  while engine:sleep(10) and not io.open(arg[3]) do end
  engine:close()
]]

describe("a host name", function()
  local dir, env

  local function resolve_to(addresses, delay_ms)
    support.write_file(dir .. "/next", (delay_ms or 0) .. " " .. addresses)
    assert(os.rename(dir .. "/next", env.STUB_RESOLVER))
  end

  local function hold(port, policy)
    local args = { "redis://redis.test:" .. port, "return {" .. policy .. "}", dir .. "/stop" }
    local holder = support.spawn_lua(HOLDER, { args = args, env = env })
    holder:expect "holding"
    return holder
  end

  local function stop(holder)
    support.write_file(dir .. "/stop", "")
    holder:succeed()
  end

  before_each(function()
    dir = support.temp_dir()
    env = {
      LD_PRELOAD = support.paths.program "stub_resolver.so",
      STUB_RESOLVER = dir .. "/answers",
      STUB_RESOLVER_LOG = support.write_file(dir .. "/log", ""),
    }
  end)

  it("has every address tried", function()
    local redis = support.start_redis()
    resolve_to "127.0.0.2 ::1 127.0.0.1"
    stop(hold(redis.port, ""))
  end)

  it("is resolved again at each reconnect, until its new server starts", function()
    local old = support.start_redis()
    resolve_to "127.0.0.1"
    local holder = hold(old.port, "backoff = 20")
    resolve_to "127.0.0.2"
    old:stop()
    support.wait_until(function()
      return select(2, support.read_file(env.STUB_RESOLVER_LOG):gsub("\n", "")) > 8
    end, "several look-ups")
    local new = support.start_redis {
      host = "127.0.0.2",
      port = old.port,
      args = { "--protected-mode", "no" },
      no_era = true,
    }
    holder:expect "recovered"
    assert.equal(1, new:call("EXISTS", "door"))
    stop(holder)
  end)

  it("that is slow to resolve stops neither timers nor a close", function()
    local redis = support.start_redis()
    resolve_to "127.0.0.1"
    local holder = hold(redis.port, "lease = 1000")
    resolve_to("127.0.0.1", 3600000)
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    holder:expect "lost"
    stop(holder)
  end)

  it("that does not resolve is named", function()
    resolve_to ""
    local program = 'print(require("leasedog").connect "redis://redis.test")'
    local result = support.run_lua(program, { env = env })
    assert.matches("unavailable.*redis.test:6379: cannot resolve", result.stdout)
  end)
end)
