local support = require "support"
local uv = require "luv"

describe("console --scratch", function()
  local ARGV = { support.paths.leasedog, "console", "--scratch" }

  local function holding_door(lease)
    local console = support.spawn({ ARGV[1], "console", "--scratch", "-k" }, { stdin = true })
    console:write(("policy set lease %s\nacquire door\n"):format(lease))
    console:expect "acquired door"
    return console
  end

  local function eldest_child(pid)
    return tonumber(support.read_file(("/proc/%d/task/%d/children"):format(pid, pid)):match "%d+")
  end

  local function server_of(console)
    local pid = eldest_child(eldest_child(console.pid))
    return pid, assert(uv.fs_readlink(("/proc/%d/cwd"):format(pid)))
  end

  it("shows at_risk and recovered for a short cut", function()
    local console = holding_door "30s"
    console:write "cut 200ms\n"
    console:expect "at_risk door %(unreachable%).*recovered door"
  end)

  it("shows at_risk and lost for a long pause, and works again after resume", function()
    local console = holding_door "1s"
    console:write "pause\n"
    console:expect "at_risk door.*lost door %(unreachable%)"
    console:write "resume\nacquire window\n"
    console:expect "acquired window"
  end)

  it("shows a lock being restored after an empty restart", function()
    local console = holding_door "30s"
    console:write "restart\n"
    console:expect "at_risk door.*recovered door %(restored%)"
    console:expect("gate_shut.*gate_open", "stderr")
  end)

  it("starts with its gate open, and not off", function()
    local lines = 'print(engine:stats().gate_shut)\ngate\n'
    assert.matches("^0\n.*: open\n", support.run(ARGV, { stdin = lines }).stdout)
  end)

  it("takes its server and its files along when it ends, even paused", function()
    local console = holding_door "30s"
    local pid, directory = server_of(console)
    console:write "pause\nquit\n"
    console:succeed()
    assert.is_false(support.is_alive(pid))
    assert.is_nil(uv.fs_stat(directory))
  end)

  it("takes its server and its files along when it is killed", function()
    local console = holding_door "30s"
    local pid, directory = server_of(console)
    support.write_file(directory .. "/dump.rdb", "as SAVE would leave")
    console:kill()
    support.wait_until(function()
      return not support.is_alive(pid) and not uv.fs_stat(directory)
    end, "the server and its directory to go")
  end)

  it("says so if there is no redis-server", function()
    local result = support.run(ARGV, { env = { PATH = support.temp_dir() } })
    assert.equal(69, result.status)
    assert.matches("redis%-server is not on the PATH", result.stderr)
  end)
end)
