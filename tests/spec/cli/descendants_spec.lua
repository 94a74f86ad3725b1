local cli = require "support.cli"
local process = require "support.process"
local support = require "support"
local uv = require "luv"

-- Ignores the signals that ask it to end, and prints its pid.
local WORK = [[sh -c 'trap "" TERM HUP; echo "worker $$"; exec sleep 60']]

-- Ways for work to leave the command's process group. Only root can change its user, so others
-- get the part of that which matters here, the new session.
local IS_ROOT = uv.getuid() == 0
local AS_NOBODY = IS_ROOT and "su -s /bin/sh nobody -c" or "setsid -w sh -c"
local ESCAPES = {
  su = AS_NOBODY .. ' "$WORK; true"',
  ["a double fork"] = '(setsid sh -c "$WORK <&- 2>&- &" &); sleep 60',
}

describe("the descendants of leasedog run's command", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function await_worker(wrapper)
    local worker = tonumber((wrapper:expect "worker (%d+)\n"))
    support.defer(function()
      if support.is_alive(worker) then
        uv.kill(worker, "sigkill")
      end
    end)
    return worker
  end

  local function start(server, words, script)
    local wrapper = cli.spawn_run(server, words, script, { env = { WORK = WORK } })
    return wrapper, await_worker(wrapper)
  end

  local function assert_next_holder_is_alone(worker)
    local probe = "grep -hs State: /proc/%d/status | grep -v zombie; echo in"
    assert.equal("in\n", cli.spawn_run(redis, { "a" }, probe:format(worker)):succeed())
  end

  local function find_guardian(wrapper)
    local path = ("/proc/%d/task/%d/children"):format(wrapper.pid, wrapper.pid)
    for pid in support.read_file(path):gmatch "%d+" do
      if support.read_file("/proc/" .. pid .. "/comm") == "lease-guardian\n" then
        return tonumber(pid)
      end
    end
  end

  local mishaps = {
    ["TERM"] = function(wrapper)
      wrapper:signal "TERM"
    end,
    ["a cut link"] = function(_, proxy)
      proxy:black_hole()
    end,
    ["KILL to the wrapper"] = function(wrapper)
      wrapper:signal "KILL"
    end,
  }
  for escape, script in pairs(ESCAPES) do
    for name, mishap in pairs(mishaps) do
      it(("end before the next holder, after %s and %s"):format(escape, name), function()
        local proxy = support.start_proxy(redis)
        local wrapper, worker = start(proxy, { "--watchdog", "1500ms", "a" }, script)
        mishap(wrapper, proxy)
        assert_next_holder_is_alone(worker)
      end)
    end
  end

  it("end when they are stopped and the key is deleted", function()
    local wrapper, worker = start(redis, { "--watchdog", "1500ms", "a" }, ESCAPES.su)
    uv.kill(worker, "sigstop")
    redis:call("DEL", "a")
    assert.equal(75, wrapper:wait().status)
    assert.is_false(support.is_alive(worker))
  end)

  it("end when wrapper and guardian are both stopped", function()
    local wrapper, worker = start(redis, { "--watchdog", "2s", "a" }, ESCAPES.su)
    wrapper:pause()
    uv.kill(find_guardian(wrapper), "sigstop")
    assert_next_holder_is_alone(worker)
  end)

  it("end when the guardian is killed and the wrapper stopped", function()
    local wrapper, worker = start(redis, { "--lease", "2s", "a" }, ESCAPES.su)
    local guardian = find_guardian(wrapper)
    uv.kill(guardian, "sigkill")
    support.wait_until(function()
      return not process.state(guardian) and process.state(wrapper.pid) == "S"
    end, "the wrapper to take over")
    wrapper:pause()
    assert_next_holder_is_alone(worker)
  end)

  it("are killed by the kernel when wrapper and guardian die together", function()
    local wrapper, worker = start(redis, { "a" }, ESCAPES["a double fork"])
    local guardian, sockets = find_guardian(wrapper), nil
    -- The kernel signals through sockets with O_ASYNC, two for each process group.
    support.wait_until(function()
      sockets = 0
      local dir = ("/proc/%d/fdinfo/"):format(wrapper.pid)
      for fd in uv.fs_scandir_next, assert(uv.fs_scandir(dir)) do
        local flags = (support.read_file(dir .. fd) or ""):match "flags:%s*(%d+)" or "0"
        sockets = sockets + math.floor(tonumber(flags, 8) / 8192) % 2
      end
      return sockets >= 4
    end, "the wrapper to see the worker")
    wrapper:pause()
    uv.kill(guardian, "sigstop")
    wrapper:signal "KILL"
    uv.kill(guardian, "sigkill")
    cli.await_death(worker)
  end)

  it("are waited for, by a wrapper that has lost its guardian too", function()
    local script = 'setsid sh -c "$WORK" & read line; exit 3'
    local wrapper = cli.spawn_run(redis, { "a" }, script, { env = { WORK = WORK }, stdin = true })
    local worker = await_worker(wrapper)
    uv.kill(find_guardian(wrapper), "sigkill")
    wrapper:close_stdin()
    wrapper:expect("stays held", "stderr")
    assert.equal(1, redis:call("EXISTS", "a"))
    uv.kill(worker, "sigkill")
    assert.equal(3, wrapper:wait().status)
    redis:assert_clean()
  end)

  for _, starter in ipairs { "nohup", "setsid" } do
    local script = starter .. " sleep 60 & echo worker $!"

    it("are named while they keep the lock, after " .. starter, function()
      local wrapper, worker = start(redis, { "a" }, script)
      wrapper:expect("until pid " .. worker .. " %(sleep%).*%-%-allow%-daemons", "stderr")
      assert.equal(1, redis:call("EXISTS", "a"))
      uv.kill(worker, "sigterm")
      wrapper:succeed()
    end)

    it("are left running by --allow-daemons, after " .. starter, function()
      local wrapper, worker = start(redis, { "--allow-daemons", "a" }, script)
      wrapper:succeed()
      redis:assert_clean()
      support.throughout(100, function()
        return support.is_alive(worker)
      end)
    end)
  end

  it("keep the lock under --allow-daemons if they are no daemons, but not under --close", function()
    local script = "sleep 60 & echo worker $!"
    local wrapper = start(redis, { "--allow-daemons", "a" }, script)
    wrapper:expect("stays held.*%-%-close", "stderr")
    local closing, worker = start(redis, { "-o", "b" }, script)
    closing:succeed()
    assert.same({ 1, 0 }, { redis:call("EXISTS", "a"), redis:call("EXISTS", "b") })
    assert.is_true(support.is_alive(worker))
  end)

  local function start_unreachable(lease_option)
    local argv = { support.paths.program "deny_kill", support.paths.leasedog, "run" }
    for _, word in ipairs { lease_option, "2s", "a", "sh", "-c", WORK } do
      table.insert(argv, word)
    end
    local wrapper = support.spawn(argv, { env = { LEASEDOG_URL = redis.url } })
    return wrapper, await_worker(wrapper)
  end

  it("get the lock back from the guardian if they cannot be signalled", function()
    local wrapper, worker = start_unreachable "--watchdog"
    local guardian = find_guardian(wrapper)
    wrapper:signal "KILL"
    support.wait_until(function()
      return cli.call("status", "--url", redis.url, "a").stdout:find("%f[%d]" .. guardian .. "%D")
    end, "the guardian to hold the lock")
    uv.kill(worker, "sigkill")
    cli.await_death(guardian)
    redis:assert_clean()
  end)

  it("keep the lock past a fixed lease if they cannot be signalled", function()
    local wrapper, worker = start_unreachable "--lease"
    wrapper:expect("cannot signal pid %d+ .*another user", "stderr")
    assert.equal(1, cli.run(redis, { "-w", "1", "a" }, "true").status)
    uv.kill(worker, "sigkill")
    assert.equal(75, wrapper:wait().status)
    redis:assert_clean()
  end)

  it("reach the wrapper by signalling their parent", function()
    local script = "trap 'echo passed; exit 6' USR1; kill -USR1 $PPID; while :; do sleep 0.02; done"
    local result = cli.run(redis, { "a" }, script)
    assert.same({ 6, "passed\n" }, { result.status, result.stdout })
  end)
end)
