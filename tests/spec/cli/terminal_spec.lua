local cli = require "support.cli"
local process = require "support.process"
local support = require "support"

local CTRL_C, CTRL_Z = "\3", "\26"

-- Prints its pid, then answers each line that it reads from the terminal.
local ECHO = 'echo "pid $$"; while read line </dev/tty; do echo "got $line"; done'

describe("leasedog run on a terminal", function()
  local redis, terminal, seen_bytes

  -- Waits for output that follows whatever was last waited for.
  local function expect(pattern)
    local found = support.wait_until(function()
      local match = { terminal:stdout():find(pattern, seen_bytes + 1) }
      return match[1] and match, terminal:stdout()
    end, pattern)
    seen_bytes = found[2]
    return found[3]
  end

  local function type_line(line)
    terminal:write(line .. "\n")
  end

  local function expect_status(status)
    expect "prompt> "
    type_line 'echo "status $?"'
    assert.equal(status, tonumber(expect "status (%d+)\r"))
  end

  local function await_state(pid, state)
    support.wait_until(function()
      return process.state(pid) == state
    end, "the state " .. state)
  end

  -- An interactive bash on a pseudo-terminal.
  before_each(function()
    redis, seen_bytes = support.start_redis(), 0
    local env = { LEASEDOG_URL = redis.url, ECHO = ECHO, TERM = "dumb", HISTFILE = "" }
    env.SHELL, env.PATH = "/bin/sh", support.paths.build .. ":" .. os.getenv "PATH"
    local argv = { "script", "-qfc", "PS1='prompt> ' exec bash --norc -i", "/dev/null" }
    terminal = support.spawn(argv, { stdin = true, env = env, cwd = support.temp_dir() })
    expect "prompt> "
  end)

  it("lends the terminal to the command, which Ctrl-C ends", function()
    type_line 'leasedog run a -- sh -c "$ECHO"'
    expect "pid %d+"
    type_line "hello"
    expect "got hello"
    terminal:write(CTRL_C)
    expect_status(130)
    redis:assert_clean()
  end)

  it("stops with the command on Ctrl-Z, and goes on with fg", function()
    type_line 'leasedog run a -- sh -c "$ECHO"'
    local shell = expect "pid (%d+)\r"
    terminal:write(CTRL_Z)
    expect "not renewed while suspended.*Stopped.*prompt> "
    assert.equal("T", process.state(shell))
    type_line "fg"
    await_state(shell, "S")
    type_line "again"
    expect "got again"
    terminal:write "\4"
    expect_status(0)
  end)

  it("ends a command that stays suspended past its lease", function()
    type_line 'leasedog run --watchdog 2s a -- sh -c "$ECHO"'
    local shell = expect "pid (%d+)\r"
    terminal:write(CTRL_Z)
    expect "Stopped.*prompt> "
    cli.await_death(shell)
    type_line "fg"
    expect_status(75)
  end)

  it("stops in the background when the command reads, until fg", function()
    type_line 'set -b; leasedog run a -- sh -c "$ECHO" &'
    local shell = expect "pid (%d+)\r"
    expect "Stopped"
    type_line "fg"
    await_state(shell, "S")
    type_line "forward"
    expect "got forward"
  end)

  it("lends the terminal on demand in a pipeline", function()
    type_line 'echo | leasedog run a -- sh -c "$ECHO" | cat'
    expect "pid %d+"
    type_line "secret"
    expect "got secret"
  end)

  it("lends the terminal inside a command substitution", function()
    type_line [[echo "<$(leasedog run a -- sh -c 'echo "pid $$" >&2; read line; echo $line')>"]]
    expect "pid %d+"
    type_line "answer"
    expect "<answer>"
  end)

  it("leaves the terminal to a pager further down the pipeline", function()
    type_line [[leasedog run a -- sh -c 'echo; exec sleep 60' | sh -c "read started; $ECHO"]]
    expect "pid %d+"
    type_line "page"
    expect "got page"
    terminal:write(CTRL_C)
    expect_status(130)
    support.wait_until(function()
      return redis:call("EXISTS", "a") == 0
    end, "the release")
  end)

  it("lets Ctrl-C end the script that called it", function()
    type_line [[bash -c 'for i in 1 2 3; do leasedog run a -- sh -c "$ECHO"; done']]
    expect "pid %d+"
    terminal:write(CTRL_C)
    expect_status(130)
    redis:assert_clean()
  end)

  it("gives the terminal back to the script that called it", function()
    type_line [[sh -c 'leasedog run a -- true; eval "$ECHO"']]
    expect "pid %d+"
    type_line "mine"
    expect "got mine"
  end)

  it("says that it is waiting, which Ctrl-C ends", function()
    redis:call("SET", "a", "theirs", "PX", 600000)
    type_line "leasedog run a -- true"
    expect 'waiting for "a"'
    terminal:write(CTRL_C)
    expect_status(130)
  end)
end)
