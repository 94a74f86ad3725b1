-- The process behind proxy.lua. Prints its port and its control port, then obeys orders.
jit.off() -- Debian 12's LuaJIT miscompiles `pairs`.
local buffer = require "string.buffer"
local uv = require "luv"
local resp = require "support.resp"

local DIRECTIONS = { "requests", "replies" }
local PIECES_PER_S = 100
local END = {} -- queued in place of bytes when the sender has closed

local target, faults
local connections, counts = {}, { hits = 0, connections = 0 }

local function close(connection)
  if connections[connection] then
    connections[connection] = nil
    for _, direction in ipairs(DIRECTIONS) do
      connection[direction].timer:close()
      connection[direction].sink:close()
    end
  end
end

local function finish(lane)
  local function note_finished()
    local connection = lane.connection
    lane.is_finished = true
    if connection.requests.is_finished and connection.replies.is_finished then
      close(connection)
    end
  end
  if not lane.sink:shutdown(note_finished) then
    note_finished()
  end
end

-- A lane is one direction of one connection.
local function flush(lane)
  while connections[lane.connection] and lane.is_open and not faults.held[lane.direction] do
    local item = lane.queue[1]
    if not item then
      return
    end
    local wait_ms = math.max(item.due_ms, lane.held_until_ms) - uv.now()
    if wait_ms > 0 then
      return lane.timer:start(math.ceil(wait_ms), 0, function()
        flush(lane)
      end)
    end
    table.remove(lane.queue, 1)
    if item.bytes == END then
      finish(lane)
    else
      lane.sink:write(item.bytes)
    end
  end
end

-- A throttled lane sends a piece at a time, so a command or a reply may arrive in parts.
local function trickle(lane, bytes, due_ms, bytes_per_s)
  local piece_size = math.ceil(bytes_per_s / PIECES_PER_S)
  for at = 1, #bytes, piece_size do
    local piece, last = bytes:sub(at, at + piece_size - 1), lane.queue[#lane.queue]
    due_ms = math.max(due_ms, last and last.due_ms or 0) + 1000 * #piece / bytes_per_s
    table.insert(lane.queue, { bytes = piece, due_ms = due_ms })
  end
end

local function enqueue(lane, bytes)
  if lane.cuts then
    return close(lane.connection)
  end
  if not lane.drops or (bytes == END and lane.direction == "requests") then
    local due_ms = uv.now() + (faults.delay_ms[lane.direction] or 0)
      + (faults.skew_ms[lane.connection.number % 2] or 0)
    if faults.bytes_per_s[lane.direction] and bytes ~= END then
      trickle(lane, bytes, due_ms, faults.bytes_per_s[lane.direction])
    else
      table.insert(lane.queue, { bytes = bytes, due_ms = due_ms })
    end
    flush(lane)
  end
end

local function take_rule(bytes)
  for _, rule in ipairs(faults.rules) do
    if rule.times > 0 and bytes:find(rule.match or "", 1, true) then
      rule.times, counts.hits = rule.times - 1, counts.hits + 1
      return rule
    end
  end
  return {}
end

local function on_request(connection, bytes)
  local rule = bytes ~= END and take_rule(bytes) or {}
  if rule.answer then
    return enqueue(connection.replies, rule.answer)
  elseif rule.drop then
    connection[rule.drop].drops = true
  elseif rule.cut then
    connection[rule.cut].cuts = true
  elseif rule.delay then
    connection[rule.delay].held_until_ms = uv.now() + rule.ms
  end
  enqueue(connection.requests, bytes)
end

local function add_lane(connection, direction, sink)
  connection[direction] = {
    connection = connection,
    direction = direction,
    sink = sink,
    queue = {},
    timer = uv.new_timer(),
    held_until_ms = 0,
    is_open = direction == "replies",
  }
end

local function relay(client)
  counts.connections = counts.connections + 1
  if faults.refuses then
    return client:close()
  end
  local connection, server = { number = counts.connections }, uv.new_tcp()
  connections[connection] = true
  add_lane(connection, "requests", server)
  add_lane(connection, "replies", client)
  client:read_start(function(_, bytes)
    on_request(connection, bytes or END)
  end)
  server:connect(target.host, target.port, function(err)
    if err or not connections[connection] then
      return close(connection)
    end
    server:nodelay(true)
    server:read_start(function(_, bytes)
      enqueue(connection.replies, bytes or END)
    end)
    connection.requests.is_open = true
    flush(connection.requests)
  end)
end

local function set_directions(settings, direction, value)
  for _, each in ipairs(direction and { direction } or DIRECTIONS) do
    settings[each] = value
  end
end

local orders = {}

function orders.retarget(address)
  target = address
end

function orders.delay(delay)
  set_directions(faults.delay_ms, delay.direction, delay.ms)
end

function orders.throttle(throttle)
  set_directions(faults.bytes_per_s, throttle.direction, throttle.bytes_per_s)
end

function orders.skew(skew)
  faults.skew_ms[skew.parity] = skew.ms
end

function orders.black_hole(direction)
  set_directions(faults.held, direction, true)
end

function orders.refuse()
  faults.refuses = true
end

function orders.heal()
  faults = { delay_ms = {}, skew_ms = {}, bytes_per_s = {}, held = {}, rules = {} }
  for connection in pairs(connections) do
    for _, direction in ipairs(DIRECTIONS) do
      local lane = connection[direction]
      lane.held_until_ms = 0
      for _, item in ipairs(lane.queue) do
        item.due_ms = 0
      end
      flush(lane)
    end
  end
end

function orders.cut()
  for connection in pairs(connections) do
    close(connection)
  end
end

function orders.garbage(bytes)
  for connection in pairs(connections) do
    enqueue(connection.replies, bytes)
  end
end

function orders.on_request(rule)
  rule.times = rule.times or 1
  table.insert(faults.rules, rule)
end

function orders.count(name)
  return counts[name]
end

local function obey(client)
  local pending = ""
  client:read_start(function(_, bytes)
    pending = pending .. (bytes or os.exit(0))
    local after, words = resp.decode(pending, 1)
    if after then
      pending = pending:sub(after)
      client:write((":%d\r\n"):format(orders[words[1]](buffer.decode(words[2])) or 0))
    end
  end)
end

local function listen(on_client)
  local listener = uv.new_tcp()
  assert(listener:bind("127.0.0.1", 0))
  assert(listener:listen(512, function()
    local client = uv.new_tcp()
    listener:accept(client)
    client:nodelay(true)
    on_client(client)
  end))
  return listener:getsockname().port
end

uv.new_signal():start("sigpipe", function() end)
orders.heal()
io.write(listen(relay), " ", listen(obey), "\n")
io.flush()
uv.run()
