-- Child processes. Their output goes to files, so a child never blocks while its test does.
local uv = require "luv"
local cleanup = require "support.cleanup"
local files = require "support.files"
local paths = require "support.paths"
local wait = require "support.wait"

local process = {}

-- A sanitized Lua module needs the sanitizer's runtime preloaded. Other programs would fail on
-- their own leaks, so only spawn_lua passes it on.
local SANITIZER_PRELOAD = os.getenv "TEST_PRELOAD"
uv.os_unsetenv "LD_PRELOAD"

local Process = {}
Process.__index = Process

local function environment(changes)
  local values, list = uv.os_environ(), {}
  for name, value in pairs(changes or {}) do
    values[name] = value
  end
  for name, value in pairs(values) do
    if value then
      table.insert(list, name .. "=" .. value)
    end
  end
  return list
end

-- Returns the child's end, and ours if it is a pipe.
local function open_stdin(dir, stdin)
  if stdin == true then
    local pipe = assert(uv.pipe())
    return pipe.read, pipe.write
  end
  return assert(uv.fs_open(files.write_file(dir .. "/stdin", stdin or ""), "r", 0))
end

local function open_output(path)
  return assert(uv.fs_open(path, "a", tonumber("600", 8)))
end

-- Options: env (additions; false removes one), cwd, stdin (text, or true for a pipe to write to),
-- group (a session and process group of its own, all of which is killed in the end), owned_dir
-- (a directory for its output; the caller then kills it).
function process.spawn(argv, options)
  options = options or {}
  local self = setmetatable({ is_group = options.group }, Process)
  self.dir = options.owned_dir or files.temp_dir()
  local args, stdin, stdin_fd = {}, open_stdin(self.dir, options.stdin)
  self.stdin_fd = stdin_fd
  local stdio = { stdin, open_output(self.dir .. "/stdout"), open_output(self.dir .. "/stderr") }
  for i = 2, #argv do
    args[i - 1] = tostring(argv[i])
  end
  self.command = argv[1] .. " " .. table.concat(args, " ")
  self.handle, self.pid = uv.spawn(argv[1], {
    args = args,
    stdio = stdio,
    env = environment(options.env),
    cwd = options.cwd,
    detached = options.group,
  }, function(status, signal)
    self.status = signal == 0 and status or 128 + signal
    self.killed_by = signal ~= 0 and signal or nil
    self.handle:close()
  end)
  for _, fd in ipairs(stdio) do
    uv.fs_close(fd)
  end
  assert(self.handle, ("cannot start %s: %s"):format(argv[1], self.pid))
  if not options.owned_dir then
    cleanup.defer(function()
      self:kill()
    end)
  end
  return self
end

-- Runs a Lua file that can load leasedog and this library. Options: those of spawn, and args.
function process.spawn_lua_file(path, options)
  options = options or {}
  local env = {}
  for name, value in pairs(options.env or {}) do
    env[name] = value
  end
  if SANITIZER_PRELOAD then
    env.LD_PRELOAD = SANITIZER_PRELOAD .. " " .. (env.LD_PRELOAD or "")
  end
  local argv = { paths.luajit, "-e", "io.stdout:setvbuf 'line'", path, unpack(options.args or {}) }
  return process.spawn(argv, setmetatable({ env = env }, { __index = options }))
end

function process.spawn_lua(source, options)
  return process.spawn_lua_file(files.temp_file("snippet.lua", source), options)
end

function Process:stdout()
  return files.read_file(self.dir .. "/stdout") or ""
end

function Process:stderr()
  return files.read_file(self.dir .. "/stderr") or ""
end

function Process:describe()
  local state = self.status and "exited with " .. self.status or "is running"
  local text = "`%s` %s\n--- stdout\n%s\n--- stderr\n%s"
  return text:format(self.command, state, self:stdout():sub(-4000), self:stderr():sub(-4000))
end

function Process:is_running()
  uv.run "nowait"
  return self.status == nil
end

-- Returns { status, signal, stdout, stderr }. Death by a signal gives the status 128 + signal.
function Process:wait(timeout_ms)
  if not wait.poll(function()
    return not self:is_running()
  end, timeout_ms) then
    error("timed out: " .. self:describe(), 2)
  end
  local stdout, stderr = self:stdout(), self:stderr()
  return { status = self.status, signal = self.killed_by, stdout = stdout, stderr = stderr }
end

-- Waits for a status of 0, and returns the standard output.
function Process:succeed(timeout_ms)
  local result = self:wait(timeout_ms)
  return result.status == 0 and result.stdout or error(self:describe(), 2)
end

-- Waits until `stream` ("stdout" by default) matches a Lua pattern, and returns the captures.
function Process:expect(pattern, stream, timeout_ms)
  local captures
  wait.poll(function()
    local has_ended = not self:is_running()
    captures = { self[stream or "stdout"](self):match(pattern) }
    return captures[1] or has_ended
  end, timeout_ms)
  if not captures[1] then
    error(("no output matches %q: %s"):format(pattern, self:describe()), 2)
  end
  return unpack(captures)
end

function Process:write(text)
  assert(self:is_running(), "writing to a process that has ended")
  assert(uv.fs_write(self.stdin_fd, text))
end

function Process:close_stdin()
  if self.stdin_fd then
    uv.fs_close(self.stdin_fd)
    self.stdin_fd = nil
  end
end

-- `name` is "TERM", "KILL" and so on.
function Process:signal(name)
  if self:is_running() then
    self.handle:kill("sig" .. name:lower())
  end
end

-- Returns once the process has stopped.
function Process:pause()
  self:signal "STOP"
  wait.wait_until(function()
    return not self:is_running() or process.state(self.pid) == "T"
  end, "the process to stop")
end

function Process:resume()
  self:signal "CONT"
end

function Process:kill()
  if self.is_group then
    self.is_group = false
    uv.kill(-self.pid, "sigkill")
  end
  self:signal "KILL"
  self:close_stdin()
  return self:wait()
end

local function stat_fields(pid)
  local fields = {}
  for field in (files.read_file("/proc/" .. pid .. "/stat") or ""):gsub("^.*%)", ""):gmatch "%S+" do
    table.insert(fields, field)
  end
  return fields
end

-- The kernel's letter for any process: "R", "S", "T", "Z"; nil if there is none.
function process.state(pid)
  return stat_fields(pid)[1]
end

function process.is_alive(pid)
  return (process.state(pid) or "Z") ~= "Z"
end

function process.cpu_ms(pid)
  local fields, ms_per_tick = stat_fields(pid), 10
  return (fields[12] + fields[13]) * ms_per_tick
end

function process.resident_bytes(pid)
  return files.read_file("/proc/" .. pid .. "/status"):match "VmRSS:%s*(%d+)" * 1024
end

return process
