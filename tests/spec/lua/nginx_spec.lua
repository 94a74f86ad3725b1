local cjson = require "cjson"
local engines = require "support.engines"
local nginx = require "spec.lua.nginx"
local support = require "support"

-- The body of /NAME is handlers.NAME, in a file beside the configuration.
local HTTP = [[
  lua_shared_dict gates 1m;
  lua_check_client_abort on;
  init_by_lua_block {
    require("resty.leasedog").configure { url = "%s", %s }
    package.loaded.handlers = dofile "%s/tests/spec/lua/nginx_handlers.lua"
  }
  server {
    listen 127.0.0.1:8080;
    location / {
      content_by_lua_block { require("handlers")[ngx.var.uri:sub(2)](ngx.req.get_uri_args()) }
      log_by_lua_block { require("handlers").log_phase() }
    }
    location /filtered {
      header_filter_by_lua_block { require("handlers").try_and_log(ngx.var.args) }
      return 200;
    }
  }
]]
local PHASES = 'init_worker_by_lua_block { require("handlers").try_and_log "init_worker" }'

describe("resty.leasedog", function()
  local redis, server

  local function config(options, url, more)
    local http = HTTP:format(url or redis.url, options, support.paths.root)
    return nginx.config_with(http .. (more or ""))
  end

  before_each(function()
    redis = support.start_redis()
    server = nginx.start(config "policy_source = 'return { lease = 1000 }'")
  end)

  local function wait_until_held(name)
    support.wait_until(function()
      return redis:call("EXISTS", name) == 1, server:log()
    end, name .. " to be held")
  end

  local function wait_for_waiter(name)
    support.wait_until(function()
      return table.concat(redis:channels(), " "):find(name, 1, true), server:log()
    end, "a waiter for " .. name)
  end

  it("answers as lua-resty-lock does", function()
    assert.equal("done", server:get "/shape")
    assert.same({}, server:errors())
  end)

  it("takes the keys, options and arguments that lua-resty-lock takes", function()
    assert.equal("6", server:get "/keys")
    assert.equal(1, redis:call("EXISTS", "test:" .. ("k"):rep(1019)))
    assert.equal("done", server:get "/options")
    assert.same({}, server:errors())
  end)

  it("unlocks when given the key, or anything else but a cooldown", function()
    assert.equal("done", server:get "/unlock_with_arguments")
  end)

  it("gives exactly 0 unless it waited for a holder, even on a slow link", function()
    local proxy = support.start_proxy(redis)
    proxy:delay(20)
    local far = nginx.start(config("policy_source = 'return {}'", proxy.url))
    assert.equal("0", far:get "/elapsed?key=door&timeout=0.001")
    assert.equal("0", far:get "/elapsed?key=door")
    assert.equal("0", far:get "/elapsed?key=gate&method=wait_for_release")
    local lock = assert(engines.connect(redis):acquire "test:held")
    assert.equal("timeout", far:get "/elapsed?key=held&timeout=0.001")
    local waiter = far:request "/elapsed?key=held&timeout=20"
    wait_for_waiter "test:held"
    lock:release()
    assert.is_true(tonumber((waiter())) >= 0.04)
  end)

  it("queues a request behind this worker's waiters, even if the key is free", function()
    redis:call("HSET", "test:door", "another holder", 1)
    redis:call("PEXPIRE", "test:door", 60000)
    local patient = nginx.start(config "policy_source = 'return { retry_interval = 60000 }'")
    patient:request "/lock?key=door"
    support.wait_until(function()
      return redis:calls "PTTL" >= 4
    end, "the waiter to try, ask, enter the line, and ask again once it listens")
    redis:call("DEL", "test:door") -- Nobody is told, so the waiter sleeps on.
    assert.equal("timeout", patient:get "/lock?key=door&timeout=0.05")
  end)

  it("lets a thread wait for a key that it holds", function()
    assert.equal("1", server:get "/wait_for_itself")
  end)

  it("ends a hold at its exptime while the worker is busy", function()
    local path = server.dir .. "/enough"
    local commands = redis:monitor()
    local response = server:request("/hog_the_worker?until_file=" .. path)
    support.wait_until(function()
      for _, command in ipairs(commands()) do
        if command.from_script and command[2] == "test:door" then
          return true
        end
      end
    end, "the grant")
    assert(engines.connect(redis):acquire("test:door", { wait = "10s" }))
    support.write_file(path, "")
    assert.equal("lost", response())
  end)

  it("frees a collected lock once its request has ended, and not one that is kept", function()
    assert.equal("locked", server:get "/exit_in_section?key=kept&keep=1")
    assert.equal("locked", server:get "/exit_in_section?key=door")
    server:get "/collect"
    engines.await_free(redis, "test:door")
    server.process:expect("on_lost: collected", "stderr")
    assert.equal("timeout", server:get "/lock?key=kept&timeout=0")
  end)

  it("keeps a collected lock from all but its own thread while its request runs", function()
    local response = server:request "/drop_objects"
    support.wait_until(function()
      return server:get "/has_dropped" == "true", server:log()
    end, "the objects to be dropped")
    server:get "/collect"
    assert.equal("timeout", server:get "/lock?key=door&timeout=0.3")
    server:get "/open_gate"
    assert.equal("done", response())
    server:get "/collect"
    engines.await_free(redis, "test:door")
  end)

  it("tries a key where nginx cannot yield, and stops blocking while Redis is silent", function()
    local proxy = support.start_proxy(redis)
    local phases = nginx.start(config("", proxy.url, PHASES))
    phases.process:expect("init_worker gave 0", "stderr")
    phases:get "/filtered?free"
    phases.process:expect("free gave 0", "stderr")
    assert(engines.connect(redis):acquire "test:busy")
    phases:get "/filtered?busy"
    phases.process:expect("busy gave timeout", "stderr")
    proxy:black_hole()
    phases:get "/filtered?silent"
    phases:get "/filtered?spared"
    phases.process:expect("silent gave unavailable", "stderr")
    phases.process:expect("spared gave unavailable: Redis has only just failed", "stderr")
    proxy:heal()
    assert.equal("unlocked 1", phases:get "/lock?key=silent")
    assert.same({}, phases:errors())
  end)

  it("waits in a phase that it has never heard of, if nginx can yield there", function()
    assert.equal("unlocked 1", server:get "/lock_in_new_phase?key=door")
  end)

  it("serves other requests while one waits, and wakes it on the release", function()
    local lock = assert(engines.connect(redis):acquire "test:door")
    local waiter = server:request "/lock?key=door"
    wait_for_waiter "test:door"
    assert.equal("unlocked 1", server:get "/lock?key=gate")
    lock:release()
    assert.equal("unlocked 1", waiter())
    assert.same({}, server:errors())
  end)

  it("wakes waiters by its socket, or else by polling", function()
    assert.equal("done", server:get "/many")
    assert.same({}, server:errors())
    local polling = nginx.start(config "", server.dir .. "/missing")
    assert.equal("unlocked 1", polling:get "/lock?key=door")
    assert.matches("polling.*missing: No such file", polling:log())
  end)

  it("passes a hot key along, and still serves other requests and other processes", function()
    local crowd = server:request "/crowd"
    wait_until_held "test:door"
    assert.equal("unlocked 1", server:get "/lock?key=gate")
    assert(engines.connect(redis):acquire("test:door", { wait = "20s" })):release()
    server:get "/open_gate"
    assert.equal("done", crowd())
    assert.same({}, server:errors())
  end)

  it("lifts the default policy's max_hold above a long exptime", function()
    local default = nginx.start(config "")
    local function max_hold_ms(exptime)
      return cjson.decode(default:get("/max_hold?exptime=" .. exptime)).settings.max_hold.value
    end
    assert.equal(60000, max_hold_ms(30))
    assert.is_true(max_hold_ms(300) > 300000)
    assert.equal(cjson.null, max_hold_ms(0))
  end)

  it("tells an outage from a timeout, without blocking the worker", function()
    redis:stop()
    assert.equal("unavailable", server:get "/lock?key=door&timeout=0.2")
    redis:restart()
    assert.equal("unlocked 1", server:get "/lock?key=door")
  end)

  it("gives back a lock that is granted to an aborted request", function()
    local lock = assert(engines.connect(redis):acquire "test:door")
    local _, link = server:request "/lock?key=door"
    wait_for_waiter "test:door"
    link:close()
    support.wait_until(function()
      return server:get "/finished" ~= "0"
    end, "nginx to abort the request")
    redis:ignore_era_checks()
    lock:release()
    support.wait_until(function()
      return redis:calls "HSET" > 0
    end, "the grant")
    assert.equal("unlocked 1", server:get "/lock?key=door&timeout=10")
    assert.same({}, server:errors())
  end)

  it("ends a forgotten hold at its exptime", function()
    assert.equal("locked", server:get "/forget?exptime=0.3")
    assert.equal("unlocked 1", server:get "/lock?key=forgotten")
    assert.matches("test:forgotten.* was not unlocked within its exptime", server:log())
  end)

  it("unlocks in the log phase, and refuses to wait for a holder there", function()
    assert.equal("locked", server:get "/unlock_in_log_phase")
    engines.await_free(redis, "test:late")
    server.process:expect("cannot wait in nginx's log phase", "stderr")
  end)

  it("offers the whole engine", function()
    assert.equal("done", server:get "/engine")
    assert.same({}, server:errors())
  end)

  it("keeps locks and waiters through a reload, and lets the old worker go", function()
    local old_pid = tonumber(server:get "/pid")
    local holder = server:request "/lock?key=door&gate=open"
    wait_until_held "test:door"
    local waiter = server:request "/lock?key=door"
    support.wait_until(function()
      return server:get "/locking" == "2"
    end)
    local field = redis:call("HKEYS", "test:door")[1]
    server:signal "reload"
    support.wait_until(function()
      return support.read_file("/proc/" .. old_pid .. "/cmdline"):find "shutting down"
    end, "the old worker to shut down")
    support.throughout(2200, function()
      return redis:call("HEXISTS", "test:door", field) == 1
    end, "the old worker holds the lock for two leases")
    assert.equal("timeout", server:get "/lock?key=door&timeout=0")
    server:get "/open_gate"
    assert.same({ "unlocked 1", "unlocked 1" }, { holder(), waiter() })
    support.wait_until(function()
      return not support.is_alive(old_pid)
    end, "the old worker to exit")
    assert.same({}, server:errors())
  end)

  it("releases what is left when the worker exits, and leaves no socket behind", function()
    assert.equal("held", server:get "/hold_for_good")
    assert.equal("locked", server:get "/exit_in_section?key=forgotten&exptime=50")
    server:signal "quit"
    server.process:succeed()
    assert.equal(0, redis:call("EXISTS", "for-good", "test:forgotten"))
    assert.not_matches("leasedog%-", support.run({ "ls", server.dir }).stdout)
    assert.same({}, server:errors())
  end)
end)

describe("the nginx manual", function()
  it("has a configuration that takes a lock", function()
    local http = support.read_file(support.paths.root .. "/docs/nginx.md"):match "```nginx\n(.-)```"
    local server = nginx.start(nginx.config_with(http:gsub("6379", support.start_redis().port)))
    assert.matches("^locked with token %d+\n$", server:get "/")
  end)
end)

describe("the nginx example", function()
  -- It answers only once told to, so that every request meets a cold cache.
  local ORIGIN = [[
    lua_shared_dict origin 1m;
    server {
      listen 127.0.0.1:8080;
      location = /hits { content_by_lua_block { ngx.print(ngx.shared.origin:get "hits" or 0) } }
      location = /go { content_by_lua_block { ngx.shared.origin:set("go", true) } }
      location / {
        content_by_lua_block {
          local hit = ngx.shared.origin:incr("hits", 1, 0)
          while not ngx.shared.origin:get "go" do ngx.sleep(0.01) end
          ngx.print("page from hit ", hit)
        }
      }
    }
  ]]

  it("sends one of 200 concurrent requests to the origin, over two pairs of workers", function()
    local redis, origin = support.start_redis(), nginx.start(nginx.config_with(ORIGIN))
    local config, responses = nginx.example_config(redis, origin), {}
    local proxies = { nginx.start(config), nginx.start(config) }
    local commands, cache_reads = redis:monitor(), 0
    for index = 1, 200 do
      responses[index] = proxies[index % 2 + 1]:request "/cold"
    end
    support.wait_until(function()
      for _, command in ipairs(commands()) do
        cache_reads = cache_reads + (command[2] == "page:/cold" and 1 or 0)
      end
      return cache_reads > 200 and origin:get "/hits" ~= "0", cache_reads
    end, "every request to miss the cache")
    support.wait_until(function()
      for _, channel in ipairs(redis:channels()) do
        local counts = redis:call("PUBSUB", "NUMSUB", channel)[2]
          + redis:call("PUBSUB", "SHARDNUMSUB", channel)[2]
        if channel:find "fill:/cold" and counts == 4 then
          return true
        end
      end
    end, "all four workers to wait")
    origin:get "/go"
    for _, response in ipairs(responses) do
      assert.equal("page from hit 1", response())
    end
    assert.equal("1", origin:get "/hits")
    assert.same({ {}, {} }, { proxies[1]:errors(), proxies[2]:errors() })
  end)

  it("serves from the origin while Redis is down", function()
    local redis, origin = support.start_redis(), nginx.start(nginx.config_with(ORIGIN))
    redis:stop()
    origin:get "/go"
    assert.equal("page from hit 1", nginx.start(nginx.example_config(redis, origin)):get "/cold")
  end)
end)
