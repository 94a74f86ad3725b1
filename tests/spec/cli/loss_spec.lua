local cli = require "support.cli"
local support = require "support"
local uv = require "luv"

-- Reports TERM and carries on, so that only KILL ends it.
local STUBBORN = [[trap '' TERM; sleep 60 & trap 'echo term' TERM; echo "pids $$ $!"
  while :; do wait; done]]

describe("leasedog run, without its lock,", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function start_stubborn(server, ...)
    local wrapper = cli.spawn_run(server, { "a", ... }, STUBBORN, { group = true })
    return wrapper, cli.await_family(wrapper)
  end

  local function assert_lost(wrapper, message, ...)
    local result = wrapper:wait()
    assert.equal(75, result.status)
    assert.matches(message, result.stderr)
    assert.matches("term\n", result.stdout)
    for _, pid in ipairs { ... } do
      assert.is_false(support.is_alive(pid))
    end
  end

  it("sends TERM and then KILL when the key is taken, and leaves that key", function()
    local wrapper, shell, grandchild = start_stubborn(redis, "--watchdog", "3s")
    redis:call("SET", "a", "theirs", "PX", 600000)
    assert_lost(wrapper, 'lost "a"', shell, grandchild)
    assert.equal("theirs", redis:call("GET", "a"))
  end)

  it("sends TERM while the lease lasts and KILL at its end when Redis is silent", function()
    local proxy = support.start_proxy(redis)
    local wrapper, shell, grandchild = start_stubborn(proxy, "--watchdog", "4s")
    proxy:black_hole()
    wrapper:expect "term\n"
    assert.equal(1, redis:call("EXISTS", "a"))
    assert_lost(wrapper, "at risk.*running out unconfirmed", shell, grandchild)
  end)

  it("ends a command that outlasts a fixed lease", function()
    local wrapper, shell = start_stubborn(redis, "--lease", "2s")
    assert_lost(wrapper, "never renewed", shell)
  end)

  it("exits 75 when the release shows that the key had gone", function()
    local result = cli.run(redis, { "a" }, ("redis-cli -p %d DEL a"):format(redis.port))
    assert.equal(75, result.status)
  end)

  it("rides out a break that is shorter than the lease", function()
    local proxy = support.start_proxy(redis)
    local wrapper = cli.hold(proxy, { "a" })
    proxy:cut()
    wrapper:expect("at risk.*confirmed again", "stderr")
    wrapper:close_stdin()
    wrapper:succeed()
  end)

  it("has its command ended by the guardian when killed, before a rival gets in", function()
    local wrapper, shell, grandchild = start_stubborn(redis, "--watchdog", "3s")
    local probe = "grep -hs State: /proc/%d/status /proc/%d/status | grep -v zombie; echo in"
    local rival = cli.spawn_run(redis, { "a" }, probe:format(shell, grandchild))
    cli.await_waiter(redis, "a")
    uv.kill(-wrapper.pid, "sigkill")
    assert.is_true(redis:call("PTTL", "a") <= 3000)
    assert.equal("in\n", rival:succeed())
    assert.matches("term\n", wrapper:stdout())
  end)

  it("has its command ended by the guardian when stopped", function()
    local wrapper, shell, grandchild = start_stubborn(redis, "--watchdog", "2s")
    wrapper:pause()
    cli.await_death(shell, grandchild)
    wrapper:resume()
    assert_lost(wrapper, 'lost "a"')
  end)

  it("has its command killed by the kernel when the guardian dies too", function()
    local wrapper, shell, grandchild = start_stubborn(redis)
    local guardian = cli.child_of(wrapper.pid)
    uv.kill(guardian, "sigkill")
    cli.await_death(guardian)
    assert.is_true(support.is_alive(shell))
    wrapper:signal "KILL"
    cli.await_death(shell, grandchild)
  end)

  for _, signal in ipairs { "TERM", "KILL" } do
    it("leaves nothing of a descendant's own group after " .. signal, function()
      local script = [[timeout 60 sh -c 'trap "" TERM; echo "pids $PPID $$"; exec sleep 60'; :]]
      local wrapper = cli.spawn_run(redis, { "--watchdog", "2s", "a" }, script)
      local timeout, stubborn = cli.await_family(wrapper)
      wrapper:signal(signal)
      cli.spawn_run(redis, { "a" }, "true"):succeed()
      assert.is_false(support.is_alive(timeout) or support.is_alive(stubborn))
    end)
  end

  it("never runs the command of a waiter that was killed", function()
    redis:call("SET", "a", "theirs", "PX", 600000)
    local waiter = cli.spawn_run(redis, { "a" }, "echo ran")
    cli.await_waiter(redis, "a")
    local guardian = cli.child_of(waiter.pid)
    local leader = cli.child_of(guardian)
    waiter:signal "KILL"
    cli.await_death(leader, guardian)
    assert.equal("", waiter:stdout() .. waiter:stderr())
  end)
end)
