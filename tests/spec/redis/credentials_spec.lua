local leasedog = require "leasedog"
local uv = require "luv"
local support = require "support"
local engines = require "support.engines"

local BOM = "\239\187\191"

local function run_with(url, env)
  local argv = { support.paths.leasedog, "run", "-n", "--url", url, "door", "--", "true" }
  return support.run(argv, { env = env })
end

describe("a password file", function()
  local redis, host

  before_each(function()
    redis = support.start_redis { password = "admin" }
    host = "127.0.0.1:" .. redis.port
    redis:call("ACL", "SETUSER", "ann", "on", ">hunter2", "~*", "&*", "+@all")
  end)

  local function run_as_ann(path)
    return run_with("redis://ann@" .. host, { LEASEDOG_PASSWORD_FILE = path })
  end

  -- Returns the engine, and a function that waits for a warning.
  local function connect(path)
    local log = {}
    local url = "redis://ann@" .. host .. "?password_file=" .. path
    local engine = engines.connect({ url = url }, nil, {
      log = function(_, message)
        table.insert(log, message)
      end,
    })
    return engine, function(words)
      engines.await_event(engine, log, words)
      assert.not_matches("hunter", table.concat(log))
    end
  end

  it("is read as editors save it", function()
    for _, text in ipairs { "hunter2", "hunter2\n", "hunter2\r\n\r\n", BOM .. "hunter2\r\n" } do
      assert.equal(0, run_as_ann(support.temp_file("password", text)).status)
    end
  end)

  it("may be a pipe, and yields only to a password in the URL", function()
    local script =
      'echo admin | LEASEDOG_PASSWORD_FILE=/dev/stdin "$0" run -n --url "$1" door -- true'
    local argv = { "sh", "-c", script, support.paths.leasedog, "redis://" .. host }
    assert.equal(0, support.run(argv, { env = { LEASEDOG_PASSWORD = "stale" } }).status)
    assert.equal(0, run_with(redis.url, { LEASEDOG_PASSWORD_FILE = "/no/such" }).status)
  end)

  it("that is of no use is refused with the cause, and without its content", function()
    for path, cause in pairs {
      ["/no/such/file"] = "/no/such/file: No such file",
      ["hunter2"] = "No such file",
      [support.temp_dir()] = "Is a directory",
      [support.temp_file("password", "\n")] = "empty",
      [support.temp_file("password", "hunter2\nann\n")] = "several lines",
      [support.temp_file("password", "\255\254h\0u\0")] = "UTF-16",
      [support.temp_file("password", ("hunter2"):rep(2000))] = "4095 bytes",
    } do
      local result = run_as_ann(path)
      assert.equal(64, result.status)
      assert.matches(cause, result.stderr, 1, true)
      assert.not_matches("hunter2", result.stderr)
    end
    local spaced = run_as_ann(support.temp_file("password", "hunter2 \n"))
    assert.equal(77, spaced.status)
    assert.matches("WRONGPASS.*ends with a space", spaced.stderr)
  end)

  it("is followed through a swap of links, before the server has the new password", function()
    local dir = support.temp_dir()
    assert(uv.fs_symlink(support.temp_file("first", "hunter2\n"), dir .. "/password"))
    local engine, await_warning = connect(dir .. "/password")
    local lock, events = engines.hold(engine, "door")
    assert(uv.fs_symlink(support.temp_file("second", "hunter3\n"), dir .. "/next"))
    assert(uv.fs_rename(dir .. "/next", dir .. "/password"))
    await_warning "refuses the new credentials"
    redis:call("ACL", "SETUSER", "ann", "resetpass", ">hunter3")
    support.wait_until(function()
      local calls, failures = redis:info("cmdstat_auth"):match "calls=(%d+).*failed_calls=(%d+)"
      return calls - failures >= 4 -- the admin, both of the engine's connections, and one again
    end, "a successful AUTH")
    assert.same({}, events)
    redis:call("CLIENT", "KILL", "USER", "ann")
    engines.await_event(engine, events, "recovered")
    assert(lock:release { wait = true })
  end)

  it("that can no longer be read leaves the last password in use", function()
    local path = support.temp_file("password", "hunter2")
    local engine, await_warning = connect(path)
    local _, events = engines.hold(engine, "door")
    os.remove(path)
    await_warning "the last password stays in use"
    redis:call("CLIENT", "KILL", "USER", "ann")
    engines.await_event(engine, events, "recovered")
  end)

  it("and the host name are done without when no descriptor is left to read them", function()
    local path = support.temp_file("password", "hunter2")
    local url = ("redis://ann@localhost:%d?password_file=%s"):format(redis.port, path)
    local child = support.spawn_lua([[
      local ffi = require "ffi"
      ffi.cdef "int setrlimit(int resource, const uint64_t *limits); int dup(int fd);"
      local RLIMIT_NOFILE = 7
      local engine = assert(require("leasedog").connect { url = ... })
      local door = assert(engine:acquire("door", { on_recovered = function()
        print "recovered"
      end }))
      assert(ffi.C.setrlimit(RLIMIT_NOFILE, ffi.new("uint64_t[2]", 64, 64)) == 0)
      while ffi.C.dup(1) >= 0 do end
      print "crowded"
      while door:is_held() do
        ffi.C.dup(1)
        engine:sleep(5)
      end
    ]], { args = { url } })
    child:expect "crowded"
    redis:call("CLIENT", "KILL", "USER", "ann")
    child:expect "recovered"
  end)

  it("serves the sentinels too", function()
    local config = ("sentinel monitor locks 127.0.0.1 %d 1\n"):format(redis.port)
    local sentinel =
      support.start_redis { config = config, args = { "--sentinel" }, password = "watch" }
    local url = ("redis+sentinel://:admin@127.0.0.1:%d/locks"):format(sentinel.port)
    local env = { LEASEDOG_SENTINEL_PASSWORD_FILE = support.temp_file("password", "watch\n") }
    assert.equal(0, run_with(url, env).status)
  end)
end)

describe("credentials", function()
  it("that change are given to the open connections", function()
    local redis = support.start_redis()
    for _, user in ipairs { "ann", "bob" } do
      redis:call("ACL", "SETUSER", user, "on", ">" .. user, "~*", "&*", "+@all")
    end
    local engine = engines.connect(redis, nil, { username = "ann", password = "ann" })
    local lock, events = engines.hold(engine, "door")
    assert(engine:set_credentials("bob", "bob"))
    support.wait_until(function()
      local clients = redis:call("CLIENT", "LIST")
      return not clients:find "user=ann" and clients:find "%-sub [^\n]*user=bob", clients
    end, "every connection to be bob's")
    redis:call("ACL", "DELUSER", "ann")
    assert(lock:release { wait = true })
    engine:dispatch()
    assert.same({}, events)
  end)

  it("are not shown when a server quotes only their start", function()
    local proxy = support.start_proxy(support.start_redis())
    for _, answer in ipairs {
      "-ERR unknown command `AUTH`, with args: `hunter2`\r\n",
      "-ERR bad hunter2-and...\r\n",
    } do
      proxy:on_request { match = "AUTH", answer = answer }
      local url = proxy.url:gsub("//", "//:hunter2-and-more@")
      local _, _, detail = leasedog.connect { url = url }
      assert.matches("AUTH failed", detail)
      assert.not_matches("hunter2", detail)
    end
  end)
end)
