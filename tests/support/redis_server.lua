-- A private redis-server, stopped when the test ends.
local cleanup = require "support.cleanup"
local files = require "support.files"
local older_redis = require "support.older_redis"
local process = require "support.process"
local redis_client = require "support.redis_client"
local socket = require "support.socket"
local wait = require "support.wait"

local redis_server = {}
local Server = {}
Server.__index = Server

local PORT_ATTEMPTS = 5
local ERA_KEY = "leasedog:tokens:era"

function Server:command_line()
  local argv = { self.options.program or os.getenv "TEST_REDIS_SERVER" or "redis-server" }
  local function add(...)
    for _, word in ipairs { ... } do
      table.insert(argv, word)
    end
  end
  add(self.config_path)
  add("--dir", self.dir, "--save", "", "--bind", self.host, "--unixsocket", self.socket)
  add("--port", self.port or 0)
  if not older_redis.is_in_use then
    add("--enable-debug-command", "yes")
  end
  if self.password then
    add("--requirepass", self.password)
  end
  add(unpack(self.options.args or {}))
  return argv
end

-- Returns false if the process ended instead of answering.
function Server:launch()
  -- The server may outlive the test that restarts it.
  local options = { env = self.options.env, owned_dir = self.dir }
  self.process = process.spawn(self:command_line(), options)
  self.pid = self.process.pid
  wait.wait_until(function()
    self.admin = redis_client.try_connect { socket = self.socket, password = self.password }
    return self.admin or not self.process:is_running()
  end, "Redis to listen")
  return self.admin and self.admin:try "PING" ~= nil or self.process:is_running()
end

function Server:set_port(port)
  local userinfo = self.password and ":" .. self.password .. "@" or ""
  self.port = port
  self.unix_url = "unix://" .. userinfo .. self.socket
  self.url = port and ("redis://%s%s:%d"):format(userinfo, self.host, port) or self.unix_url
end

-- Options: args (more arguments), config (the text of a configuration file), unix (no TCP port),
-- password, host, port, env, program, expect_clean (assert_clean when the test ends), and no_era
-- (leave it as new, so that its first lock waits for the gate).
function redis_server.start(options)
  options = options or {}
  local self = setmetatable({ options = options, password = options.password }, Server)
  self.dir, self.host = files.temp_dir(), options.host or "127.0.0.1"
  self.socket = self.dir .. "/redis.sock"
  self.config_path = options.config and files.write_file(self.dir .. "/redis.conf", options.config)
  cleanup.defer(function()
    self:stop()
  end)
  for _ = 1, PORT_ATTEMPTS do -- Another process may take a free port before Redis does.
    self:set_port(not options.unix and (options.port or socket.free_port()) or nil)
    if self:launch() then
      if not options.no_era then
        self:open_era()
      end
      if options.expect_clean then
        cleanup.defer(function()
          self:assert_clean()
        end)
      end
      return self
    end
  end
  error(self.process:describe())
end

-- Writes an era whose gate is open, as on a server that has been in use. Returns whether it could:
-- a replica refuses, and so does a cluster's node that lacks the key's slot.
function Server:open_era(key, database)
  local info = self.admin and self:try "INFO"
  local run_id, former_id = tostring(info):match "run_id:(%x+).*replid2:(%x+)"
  if not run_id then
    return false
  end
  local client = database and self:client() or self.admin
  if database then
    client:call("SELECT", database)
  end
  local fields = { "leasedog", "era 1", "id", 1, "history", run_id .. ":" .. former_id }
  local is_written = client:try("HSET", key or ERA_KEY, unpack(fields)) ~= nil
  if database then
    client:close()
  end
  return is_written
end

-- Kills the server; its data is gone unless it was saved.
function Server:stop()
  if self.admin then
    self.admin:close()
    self.admin = nil
  end
  if self.process then
    self.process:kill()
  end
end

-- Starts it again at the same address, stopping it first if need be.
function Server:restart()
  self:stop()
  wait.wait_until(function()
    return self:launch(), self.process:describe()
  end, "Redis to restart")
end

function Server:pause()
  self.process:pause()
end

function Server:resume()
  self.process:resume()
end

-- Commands go over the unix socket, on a connection that CLIENT KILL spares.
function Server:call(...)
  return self.admin:call(...)
end

function Server:try(...)
  return self.admin:try(...)
end

-- A connection of its own.
function Server:client()
  return redis_client.connect { socket = self.socket, password = self.password }
end

-- One field of INFO, as a number if it is one.
function Server:info(field)
  local value = self:call("INFO", "everything"):match("\n" .. field:gsub("%p", "%%%0") .. ":(%C*)")
  return tonumber(value) or value
end

-- How often a command has run, inside scripts too.
function Server:calls(command)
  return tonumber((self:info("cmdstat_" .. command:lower()) or "calls=0"):match "calls=(%d+)")
end

-- Returns a function that gives the commands run since it was last called, each as its words
-- (the first in upper case) with at_ms, from_script and line.
function Server:monitor()
  local client, marker = self:client(), "end of monitored commands"
  client:call "MONITOR"
  return function()
    local entries = {}
    self:call("ECHO", marker .. client.link.fd)
    while true do
      local entry = redis_client.parse_monitor_line(assert(client:receive()))
      if entry[2] == marker .. client.link.fd then
        return entries
      end
      table.insert(entries, entry)
    end
  end
end

-- As monitor, without the checks of an era, which engines make every second.
function Server:monitor_locks()
  local read, is_in_check = self:monitor(), false
  return function()
    local entries = {}
    for _, entry in ipairs(read()) do
      if not entry.from_script then
        is_in_check = entry[1]:find "^EVAL" and (entry[4] or ""):find(ERA_KEY, 1, true)
      end
      entries[#entries + 1] = not is_in_check and entry or nil
    end
    return entries
  end
end

-- Has `calls` start again from zero, and leave out what the checks of an era run.
function Server:ignore_era_checks()
  local read, counts = self:monitor_locks(), {}
  function self.calls(_, command)
    for _, entry in ipairs(read()) do
      counts[entry[1]] = (counts[entry[1]] or 0) + 1
    end
    return counts[command:upper()] or 0
  end
end

-- Returns a client whose receive() gives { "message", channel, payload }.
function Server:subscribe(channel)
  local client = self:client()
  client:call("SUBSCRIBE", channel)
  return client
end

-- All but the fleet's, on which an engine listens whatever it does with locks.
function Server:channels()
  local channels = {}
  for _, channel in ipairs(self:call("PUBSUB", "CHANNELS")) do
    channels[#channels + 1] = not channel:find "leasedog:fleet:" and channel or nil
  end
  for _, channel in ipairs(self:call("PUBSUB", "SHARDCHANNELS")) do
    table.insert(channels, channel)
  end
  return channels
end

local KEYS_BUT_COUNTERS = [[#!lua flags=no-writes,allow-cross-slot-keys
  local found = {}
  for _, key in ipairs(redis.call("KEYS", "*")) do
    local left_ms = redis.call("PTTL", key)
    local is_counter = redis.call("TYPE", key).ok == "string" and (left_ms < 0 or left_ms > 2.6e9)
    local is_era = key:find("leasedog:tokens:era", 1, true)
    local is_record = key:find("leasedog:tokens:history$") or key:find("leasedog:tokens:jobs$")
    if not (is_counter or is_era or is_record) and #found < 20 then table.insert(found, key) end
  end
  return found
]]

-- Up to 20 keys other than eras, rosters and counters, which are strings that outlast any lease.
function Server:lock_keys()
  return self:call("EVAL", KEYS_BUT_COUNTERS, 0)
end

-- DBSIZE, less eras and rosters.
function Server:key_count()
  self:call "MULTI"
  self:call "DBSIZE"
  self:call("KEYS", "*" .. ERA_KEY .. "*")
  local count, era_keys = unpack(self:call "EXEC")
  return count - #era_keys
end

-- Deletes every key but eras and rosters. Unlike a flush, it starts no recovery.
function Server:clear()
  for _, key in ipairs(self:call("KEYS", "*")) do
    if not key:find(ERA_KEY, 1, true) then
      self:call("DEL", key)
    end
  end
end

-- Raises if a lock key is left, or if a channel stays. Keys get no time to expire.
function Server:assert_clean()
  local keys = self:lock_keys()
  assert(#keys == 0, "lock keys left in Redis: " .. table.concat(keys, ", "))
  wait.wait_until(function()
    local channels = self:channels()
    return #channels == 0, table.concat(channels, ", ")
  end, "channels to be dropped", 5000)
end

return redis_server
