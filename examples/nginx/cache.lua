-- Single flight: one request fills the shared cache, and the rest wait for it and read together.
local redis = require "nginx.redis" -- Debian's name for OpenResty's "resty.redis"
local resty_lock = require "resty.leasedog"

local CACHE_TTL_S = 60
local FILL_TIMEOUT_S = 10
local MAX_ROUNDS = 3 -- a filler may fail or die, and Redis may be away

local function with_redis(address, command, ...)
  local client = redis:new()
  client:set_timeout(1000)
  if client:connect(address.host, address.port) then
    local reply = client[command](client, ...)
    client:set_keepalive()
    return reply ~= ngx.null and reply or nil
  end
end

local function fetch(address, path)
  local response = ngx.location.capture("/origin" .. path)
  if response.status == ngx.HTTP_OK then
    with_redis(address, "set", "page:" .. path, response.body, "EX", CACHE_TTL_S)
  end
  return response.body, response.status
end

local function load_page(address, path)
  local filler = resty_lock:new("fill", { timeout = 0, exptime = FILL_TIMEOUT_S })
  local waiter = resty_lock:new("fill", { timeout = FILL_TIMEOUT_S })
  for _ = 1, MAX_ROUNDS do
    local body, status = with_redis(address, "get", "page:" .. path), nil
    if body then
      return body
    end
    local is_filler, outcome = filler:lock(path)
    if is_filler then
      body = with_redis(address, "get", "page:" .. path) -- it may have been filled meanwhile
      if not body then
        body, status = fetch(address, path)
      end
      filler:unlock()
      return body, status
    elseif outcome == "timeout" and not waiter:wait_for_release(path) then
      break
    end
  end
  return fetch(address, path) -- serving the page matters more than sparing the origin
end

return {
  serve = function(host, port)
    local body, status = load_page({ host = host, port = port }, ngx.var.uri)
    ngx.status = status or ngx.HTTP_OK
    ngx.print(body)
  end,
}
