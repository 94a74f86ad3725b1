local cli = require "support.cli"
local process = require "support.process"
local support = require "support"

local SIGNAL_NUMBERS = { HUP = 1, INT = 2, QUIT = 3, TERM = 15 }

describe("signals to leasedog run", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  for name, number in pairs(SIGNAL_NUMBERS) do
    it(name .. " ends the shell and its grandchild before the release", function()
      local wrapper = cli.spawn_run(redis, { "a" }, cli.family "ulimit -c 0")
      local shell, grandchild = cli.await_family(wrapper)
      wrapper:signal(name)
      assert.equal(128 + number, wrapper:wait().status)
      assert.is_false(support.is_alive(shell) or support.is_alive(grandchild))
      redis:assert_clean()
    end)

    it(name .. " ends a wait", function()
      redis:call("SET", "a", "theirs", "PX", 600000)
      local waiter = cli.spawn_run(redis, { "a" }, "echo ran")
      cli.await_waiter(redis, "a")
      waiter:signal(name)
      assert.same({ status = 128 + number, stdout = "", stderr = "" }, waiter:wait())
    end)
  end

  it("leave the lock held while the command handles them", function()
    local traps = "trap 'echo usr1' USR1; trap 'echo term; read line; exit 4' TERM"
    local wrapper = cli.spawn_run(redis, { "a" }, cli.family(traps), { stdin = true })
    cli.await_family(wrapper)
    wrapper:signal "USR1"
    wrapper:expect "usr1"
    wrapper:signal "TERM"
    wrapper:expect "term"
    assert.equal(1, redis:call("EXISTS", "a"))
    wrapper:close_stdin()
    assert.equal(4, wrapper:wait().status)
  end)

  it("lead to KILL for what the ended command leaves behind", function()
    local script = [[sh -c 'trap "" TERM; echo "pids $PPID $$"; exec sleep 60' & wait]]
    local wrapper = cli.spawn_run(redis, { "--watchdog", "2s", "a" }, script)
    local _, stubborn = cli.await_family(wrapper)
    wrapper:signal "TERM"
    assert.equal(128 + 15, wrapper:wait().status)
    assert.is_false(support.is_alive(stubborn))
    redis:assert_clean()
  end)

  it("lead to KILL for the command itself with --kill-after", function()
    local script = cli.family "trap '' TERM"
    local wrapper = cli.spawn_run(redis, { "--kill-after", "100ms", "a" }, script)
    cli.await_family(wrapper)
    wrapper:signal "TERM"
    assert.equal(128 + 9, wrapper:wait().status)
  end)

  it("reach a command that is stopped", function()
    local wrapper = cli.spawn_run(redis, { "a" }, "echo $$; kill -STOP $$", { group = true })
    local shell = wrapper:expect "(%d+)\n"
    support.wait_until(function()
      return process.state(shell) == "T"
    end)
    wrapper:signal "TERM"
    assert.equal(128 + 15, wrapper:wait().status)
  end)

  it("stay ignored under nohup", function()
    local argv = { "nohup", support.paths.leasedog, "run", "--url", redis.url, "a", "sh", "-c" }
    table.insert(argv, "kill -HUP $PPID $$; echo survived")
    assert.equal("survived\n", support.spawn(argv):succeed())
  end)
end)
