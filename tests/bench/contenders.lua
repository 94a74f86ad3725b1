-- Who takes part in the comparison.
local driven = require "bench.driven"
local nginx_driver = require "bench.nginx_driver"
local paths = require "support.paths"
local program = require "bench.program"

local contenders = {}

local REDISSON_DIR = paths.build .. "/bench/redisson"
local GO_DRIVER = { paths.build .. "/bench/go-driver" }

local PEERS = {
  Redisson = {
    argv = {
      "java",
      "-XX:+UseParallelGC",
      "-cp",
      REDISSON_DIR .. ":" .. REDISSON_DIR .. "/*",
      "RedissonDriver",
    },
    variants = { "async", "async-128", "threads" },
    hold_variant = "async-32", -- leaves connections free for renewals
  },
  rueidislock = {
    argv = GO_DRIVER,
    variants = { "tracking", "noloop-tracking" },
    hold_variant = "noloop-tracking",
  },
  redsync = { argv = GO_DRIVER, variants = { "go-redis", "rueidis" } },
}

-- For the Lua drivers, a variant is a kind of lock.
function contenders.lua(label, redis)
  local argv = { paths.luajit, paths.root .. "/tests/bench/lua_driver.lua" }
  return driven.contender({ label = label, argv = argv, variants = { "exclusive" } }, redis)
end

function contenders.nginx(label, redis)
  local setup = { label = label, start = nginx_driver.start, variants = { "exclusive" } }
  return driven.contender(setup, redis)
end

-- A list, with leasedog's also under the names loop, blocking and lua.
function contenders.all(redis, peer_names)
  local all = {
    loop = program.contender("leasedog, C on a loop", redis, { mode = "loop" }),
    blocking = program.contender("leasedog, C blocking", redis, { mode = "blocking" }),
    lua = contenders.lua("leasedog, Lua", redis),
  }
  all[1], all[2], all[3] = all.loop, all.blocking, all.lua
  for name in peer_names:gmatch "[^%s,]+" do
    local setup = PEERS[name] or error("the peers are Redisson, rueidislock and redsync", 0)
    setup.label, setup.is_peer = name, true
    table.insert(all, driven.contender(setup, redis))
  end
  return all
end

return contenders
