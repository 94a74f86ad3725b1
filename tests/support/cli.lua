-- The `leasedog` program, for specs.
local support = require "support"
local uv = require "luv"

local cli = {}

-- Starts `leasedog run OPTIONS... NAME -- sh -c SCRIPT`, where `words` is the options and the name.
function cli.spawn_run(server, words, script, options)
  local argv = { support.paths.leasedog, "run", "--url", server.url, unpack(words) }
  for _, word in ipairs { "--", "sh", "-c", script } do
    table.insert(argv, word)
  end
  return support.spawn(argv, options)
end

function cli.run(server, words, script, options)
  return cli.spawn_run(server, words, script, options):wait()
end

-- Returns a wrapper that holds its lock until its input is closed.
function cli.hold(server, words)
  local holder = cli.spawn_run(server, words, "echo holding; cat", { stdin = true })
  holder:expect "holding"
  return holder
end

function cli.call(...)
  return support.run { support.paths.leasedog, ... }
end

-- A shell with a grandchild, which prints both pids once `prelude` has run.
function cli.family(prelude)
  return (prelude or ":") .. '; sleep 60 & echo "pids $$ $!"; while :; do wait; sleep 1; done'
end

-- Returns the two pids of a cli.family, once it runs. Its group is killed when the test ends.
function cli.await_family(wrapper)
  local shell, grandchild = wrapper:expect "pids (%d+) (%d+)\n"
  support.defer(function()
    if support.is_alive(shell) or support.is_alive(grandchild) then
      uv.kill(-tonumber(shell), "sigkill")
    end
  end)
  return tonumber(shell), tonumber(grandchild)
end

-- The first child of a process: of a wrapper, its guardian, and of that, the command.
function cli.child_of(pid)
  local children = support.read_file(("/proc/%d/task/%d/children"):format(pid, pid))
  return assert(tonumber(children:match "%d+"))
end

function cli.await_death(...)
  for _, pid in ipairs { ... } do
    support.wait_until(function()
      return not support.is_alive(pid)
    end, "process " .. pid .. " to end")
  end
end

-- Returns once someone waits for the lock `name`.
function cli.await_waiter(redis, name)
  support.wait_until(function()
    return table.concat(redis:channels(), " "):find("{" .. name .. "}", 1, true)
  end, "a waiter")
end

return cli
