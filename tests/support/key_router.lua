-- A loopback proxy over several plain servers that, as Envoy does, gives each command to the server
-- of its first key. The part of a key in braces stands for all of it. Run as a program, it is the
-- process behind start().
local paths = require "support.paths"
local resp = require "support.resp"

local key_router = {}

-- Which of `count` servers has `key`.
function key_router.index_of(key, count)
  local hash = 0
  for _, byte in ipairs { (key:match "^[^{]*{([^}]+)}" or key):byte(1, -1) } do
    hash = (hash * 31 + byte) % 65521
  end
  return hash % count + 1
end

-- Commands without a key are refused, or with `passes_keyless` go to the first server.
function key_router.start(servers, passes_keyless)
  local argv = { paths.luajit, paths.root .. "/tests/support/key_router.lua" }
  table.insert(argv, passes_keyless and "pass" or "refuse")
  for _, server in ipairs(servers) do
    table.insert(argv, tostring(server.port))
  end
  local port = require("support.process").spawn(argv):expect "(%d+)\n"
  return { port = tonumber(port), url = "redis://127.0.0.1:" .. port }
end

local mode = ...
if mode ~= "pass" and mode ~= "refuse" then
  return key_router
end

local uv = require "luv"

local ports = { select(2, ...) }
local KEY_POSITIONS = { EVAL = 4, EVALSHA = 4, GET = 2 }

local function read_values(stream, on_value, on_end)
  local pending = ""
  stream:read_start(function(_, bytes)
    if not bytes then
      return on_end()
    end
    pending = pending .. bytes
    local at = 1
    for after, value in resp.decode, pending, 1 do
      on_value(value, pending:sub(at, after - 1))
      at = after
    end
    pending = pending:sub(at)
  end)
end

local function serve(client)
  local backends, replies, first_unsent, reply_count = {}, {}, 1, 0
  local function close()
    for _, stream in ipairs { client, unpack(backends) } do
      if not stream:is_closing() then
        stream:close()
      end
    end
  end
  local function answer(number, bytes)
    replies[number] = bytes
    while replies[first_unsent] do
      client:write(replies[first_unsent])
      replies[first_unsent], first_unsent = nil, first_unsent + 1
    end
  end

  local awaited = {}
  for index, port in ipairs(ports) do
    backends[index], awaited[index] = uv.new_tcp(), {}
    backends[index]:connect("127.0.0.1", tonumber(port), function()
      backends[index]:nodelay(true)
      read_values(backends[index], function(_, bytes)
        answer(table.remove(awaited[index], 1), bytes)
      end, close)
    end)
  end

  read_values(client, function(words, bytes)
    local name = words[1]:upper()
    local key = KEY_POSITIONS[name] and words[KEY_POSITIONS[name]]
    reply_count = reply_count + 1
    if name == "PING" then
      answer(reply_count, "+PONG\r\n")
    elseif key or mode == "pass" and not name:find "SUBSCRIBE" then
      local index = key and key_router.index_of(key, #ports) or 1
      table.insert(awaited[index], reply_count)
      backends[index]:write(bytes)
    else
      answer(reply_count, ("-ERR unknown command '%s'\r\n"):format(name))
    end
  end, close)
end

local listener = uv.new_tcp()
assert(listener:bind("127.0.0.1", 0))
assert(listener:listen(512, function()
  local client = uv.new_tcp()
  listener:accept(client)
  client:nodelay(true)
  serve(client)
end))
uv.new_signal():start("sigpipe", function() end)
io.write(listener:getsockname().port, "\n")
io.flush()
uv.run()
