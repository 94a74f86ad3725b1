-- A blocking loopback socket that needs no event loop and raises no SIGPIPE.
local ffi = require "ffi"
local uv = require "luv"

ffi.cdef [[
  typedef struct { int fd; short events, revents; } support_pollfd;
  int support_socket(int, int, int) asm("socket");
  int support_connect(int, const void *, unsigned) asm("connect");
  int support_poll(support_pollfd *, unsigned long, int) asm("poll");
  long support_send(int, const void *, size_t, int) asm("send");
  long support_recv(int, void *, size_t, int) asm("recv");
]]

local C = ffi.C
local AF_UNIX, AF_INET, SOCK_STREAM, SOCK_CLOEXEC = 1, 2, 1, 0x80000
local MSG_NOSIGNAL, POLLIN, EINTR = 0x4000, 1, 4
local CHUNK_BYTES = 65536
local chunk = ffi.new("char[?]", CHUNK_BYTES)

local socket = {}
local Socket = {}
Socket.__index = Socket

-- A port on 127.0.0.1 that nothing listens on at this moment.
function socket.free_port()
  local probe = uv.new_tcp()
  assert(probe:bind("127.0.0.1", 0))
  local port = probe:getsockname().port
  probe:close()
  return port
end

-- The family, and the rest of a struct sockaddr.
local function socket_address(address)
  if address.socket then
    return AF_UNIX, address.socket .. "\0"
  end
  local port = string.char(math.floor(address.port / 256), address.port % 256)
  local host = string.char((address.host or "127.0.0.1"):match "^(127)%.(%d+)%.(%d+)%.(%d+)$")
  return AF_INET, port .. host .. ("\0"):rep(8)
end

-- `address` has port (and host), or socket. Returns nil and a message on failure.
function socket.connect(address)
  local family, rest = socket_address(address)
  local bytes = ffi.string(ffi.new("uint16_t[1]", family), 2) .. rest
  local self = setmetatable({}, Socket)
  self.fd = C.support_socket(family, SOCK_STREAM + SOCK_CLOEXEC, 0)
  if C.support_connect(self.fd, bytes, #bytes) ~= 0 then
    local message = uv.translate_sys_error(ffi.errno())
    self:close()
    return nil, message
  end
  return self
end

function Socket:send(bytes)
  while #bytes > 0 do
    local count = tonumber(C.support_send(self.fd, bytes, #bytes, MSG_NOSIGNAL))
    if count < 0 and ffi.errno() ~= EINTR then
      return nil, "closed"
    end
    bytes = bytes:sub(math.max(count, 0) + 1)
  end
  return true
end

-- Returns some bytes, or nil and "timeout" or "closed".
function Socket:receive(timeout_ms)
  local watched = ffi.new("support_pollfd[1]", { { self.fd, POLLIN, 0 } })
  local ready
  repeat
    ready = C.support_poll(watched, 1, timeout_ms)
  until ready >= 0
  if ready == 0 then
    return nil, "timeout"
  end
  local count = C.support_recv(self.fd, chunk, CHUNK_BYTES, 0)
  if count <= 0 then
    return nil, "closed"
  end
  return ffi.string(chunk, count)
end

function Socket:close()
  if self.fd >= 0 then
    uv.fs_close(self.fd)
    self.fd = -1
  end
end

return socket
