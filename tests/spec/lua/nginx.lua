-- Runs the nginx that `make nginx` unpacked, and makes requests to it.
local socket = require "support.socket"
local support = require "support"
local uv = require "luv"

local nginx = {}
local Instance = {}
Instance.__index = Instance

local ROOT = support.paths.build .. "/nginx"
local EXAMPLE = support.paths.root .. "/examples/nginx"

local function replace(text, old, new)
  local replaced, count = text:gsub(old:gsub("%p", "%%%0"), (new:gsub("%%", "%%%%")))
  assert(count > 0, old .. " is not in the configuration")
  return replaced
end

function nginx.example_config(redis, origin)
  local config = support.read_file(EXAMPLE .. "/nginx.conf"):gsub("6379", redis.port)
  return replace(config, "127.0.0.1:9000", "127.0.0.1:" .. (origin and origin.port or 1))
end

-- The example's frame with one worker, around other contents of the http block.
function nginx.config_with(http)
  local frame = support.read_file(EXAMPLE .. "/nginx.conf"):match "^(.-)  init_by_lua_block"
  return replace(frame, "worker_processes 2", "worker_processes 1") .. http .. "\n}\n"
end

-- `config` listens on 127.0.0.1:8080, which becomes a free port.
function nginx.start(config, temp_dir)
  assert(uv.fs_stat(ROOT .. "/usr/sbin/nginx"), "there is no nginx; run `make nginx`")
  local self = setmetatable({ dir = support.temp_dir(), port = support.free_port() }, Instance)
  config = replace(config, "/usr/lib/nginx", ROOT .. "/usr/lib/nginx")
  config = replace(config, "${prefix}", EXAMPLE .. "/?.lua;" .. ROOT .. "/usr/share/lua/5.1/")
  config = replace(config, "127.0.0.1:8080", "127.0.0.1:" .. self.port)
  config = (uv.getuid() == 0 and "user root;\n" or "") .. "env TMPDIR;\n" .. config
  local path = support.write_file(self.dir .. "/nginx.conf", config)
  local argv = { ROOT .. "/usr/sbin/nginx", "-p", self.dir, "-c", path, "-e", "stderr" }
  self.options = {
    group = true,
    env = {
      LD_LIBRARY_PATH = ROOT .. "/libraries",
      LD_PRELOAD = os.getenv "TEST_PRELOAD",
      ASAN_OPTIONS = "detect_leaks=0:detect_odr_violation=0", -- nginx frees little at exit
      TMPDIR = temp_dir or self.dir,
    },
  }
  self.argv, self.process = argv, support.spawn(argv, self.options)
  support.wait_until(function()
    assert(self.process:is_running(), self.process:describe())
    return (support.read_file(self.dir .. "/nginx.pid") or ""):find "\n"
  end, "nginx to listen")
  return self
end

-- As `nginx -s NAME`.
function Instance:signal(name)
  local argv = { unpack(self.argv) }
  table.insert(argv, "-s")
  table.insert(argv, name)
  support.spawn(argv, self.options):succeed()
end

-- Sends a request. Returns a function that waits for the body, and the connection.
function Instance:request(path)
  local link = assert(socket.connect { port = self.port })
  support.defer(function()
    link:close()
  end)
  assert(link:send(("GET %s HTTP/1.0\r\n\r\n"):format(path)))
  return function()
    local response = ""
    repeat
      local more, problem = link:receive(20000)
      response = response .. (more or "")
      assert(problem ~= "timeout", "no answer to " .. path .. ": " .. self:log())
    until not more
    return response:match "^HTTP/1.1 200 .-\r\n\r\n(.*)$" or error(self:log(), 2)
  end, link
end

function Instance:get(path)
  return self:request(path)()
end

function Instance:log()
  return self.process:stderr()
end

-- The log's lines of level error and worse.
function Instance:errors()
  local lines = {}
  for line, level in self:log():gmatch "([^\n]-%[(%a+)%][^\n]*)" do
    if level ~= "warn" and level ~= "notice" then
      table.insert(lines, line)
    end
  end
  return lines
end

return nginx
