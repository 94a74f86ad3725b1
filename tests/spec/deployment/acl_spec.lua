local leasedog = require "leasedog"
local support = require "support"
local deployments = require "support.deployments"
local engines = require "support.engines"

local DOCUMENT = support.read_file(support.paths.root .. "/docs/deployment.md")
local ERA = "app:leasedog:tokens:era"

-- Creates the user "ann" from rules of docs/deployment.md, by name, and from rules as they are.
local function allow(server, ...)
  local words = { "reset", "resetchannels", "on", ">ann" }
  for _, rule in ipairs { ... } do
    local text = DOCUMENT:match("acl: " .. rule:gsub("%p", "%%%0") .. " %-%->\n```(.-)```") or rule
    for word in text:gmatch "%S+" do
      table.insert(words, word)
    end
  end
  server:call("ACL", "SETUSER", "ann", unpack(words))
end

local function connect(target, policy)
  return engines.connect(target, policy, { username = "ann", password = "ann", prefix = "app:" })
end

local function pass_a_lock(target, policy)
  local holder = connect(target, "lease = 20000, renew_ratio = 0.05")
  local engine = connect(target, policy)
  local lock = assert(holder:acquire("door", { wait = "20s" }))
  local waiter = engines.start_waiting(engine, "door")
  support.wait_until(function()
    return holder:stats().renewals_total > 0
  end, "a renewal")
  assert(lock:release { wait = true })
  local successor = assert(waiter.answer())
  assert.is_true(successor:token_number() > lock:token_number())
  assert(successor:release { wait = true })
end

local function use_everything(engine)
  for _, kind in ipairs(leasedog.kinds) do
    local options = { kind = kind, permits = kind == "permit" and 1 or nil, wait = "20s" }
    assert(engine:acquire(kind, options):release { wait = true })
    assert(engine:acquire(kind, options))
    assert.equal("held", assert(engine:inspect(kind)).state)
  end
  assert.equal(#leasedog.kinds, #assert(engine:list()))
  for _, kind in ipairs(leasedog.kinds) do
    assert(engine:force_release(kind))
  end
  assert(engine:latch("latch"):set(1))
  assert.equal(0, engine:latch("latch"):count_down())
end

describe("the documented ACL", function()
  local redis

  before_each(function()
    redis = support.start_redis { no_era = true }
  end)

  it("is enough at its smallest: no pub/sub, INFO, WAIT, TIME or SCRIPT", function()
    allow(redis, "smallest")
    pass_a_lock(redis, "retry_interval = 50")
  end)

  it("has no right to spare, and each that is missing is named before any write", function()
    for command in DOCUMENT:match("acl: smallest %-%->\n```(.-)```"):gmatch "%+(%a+)" do
      allow(redis, "smallest", "-" .. command)
      local options = { url = redis.url, username = "ann", password = "ann", prefix = "app:" }
      local engine, outcome, detail = leasedog.connect(options)
      if engine then
        outcome, detail = select(2, engine:acquire "door")
        engine:close()
      end
      assert.equal("denied", outcome, command)
      assert.matches("needs? " .. command:upper(), detail)
      assert.equal(0, redis:call "DBSIZE")
    end
  end)

  it("takes effect on an open connection once a missing right is granted", function()
    allow(redis, "smallest", "-hdel")
    local engine = connect(redis)
    redis:call("ACL", "SETUSER", "ann", "+hdel")
    support.wait_until(function()
      return engine:try "door"
    end, "a grant")
  end)

  it("names the token counter, or another kind's command, when that is what is missing", function()
    allow(redis, "smallest", "resetkeys ~app:door")
    assert.matches("app:leasedog:tokens", select(3, connect(redis):acquire "door"))
    allow(redis, "smallest", "recommended", "everything", "-incrby")
    local _, outcome, detail = connect(redis):acquire("door", { kind = "fenced" })
    assert.equal("denied", outcome)
    assert.matches("incrby", detail:lower())
  end)

  local function use_kind(engine, kind)
    local function terms(options)
      options.kind, options.permits = kind, kind == "permit" and 1 or nil
      return options
    end
    local lock, outcome, detail = engine:acquire("door", terms { owner = "ann" })
    if not lock then
      return outcome, detail
    end
    -- A nested request is a renewal, and another engine's has to wait, and then to give up.
    assert(assert(engine:acquire("door", terms { owner = "ann", lease = "1h" })):release())
    local rival, rival_terms = connect(redis), terms { wait = 1 }
    rival_terms.kind = kind == "read" and "write" or kind
    assert.is_nil(rival:acquire("door", rival_terms))
    rival:close()
    assert(lock:release { wait = true, cooldown = "1m" })
    if not support.is_redis_old then -- where asking about a right is logged too
      assert.same({}, redis:call("ACL", "LOG"))
    end
    return "ok"
  end

  for _, kind in ipairs { "fenced", "fair", "read", "write", "permit" } do
    it("refuses " .. kind .. " before any write, or lets it renew and release", function()
      local rules = DOCUMENT:match "acl: smallest %-%->\n```(.-)```"
        .. " +hgetall +hrandfield "
        .. DOCUMENT:match "acl: recommended %-%->.-(%+hget .-)```"
        .. DOCUMENT:match "acl: everything %-%->\n```(.-)```"
      redis:open_era(ERA)
      for command in rules:gsub("%+eval", ""):gmatch "%+(%a+)" do
        redis:clear()
        allow(redis, "smallest", "recommended", "everything", "-" .. command)
        redis:call("ACL", "LOG", "RESET")
        local engine = connect(redis)
        local outcome, detail = use_kind(engine, kind)
        engine:close()
        if outcome ~= "ok" then
          assert.equal("denied", outcome, command)
          -- Newer servers name the command themselves, in quotes.
          assert.matches(command:upper(), (detail:gsub("'%a+'", string.upper)))
          assert.equal(0, redis:key_count(), command)
        end
      end
    end)
  end

  it("changes a latch, or forces a permit, wholly or not at all", function()
    redis:open_era(ERA)
    local admin = engines.connect(redis, nil, { prefix = "app:" })
    for command in ("del incrby pexpire set zadd zrem zremrangebyscore zscore"):gmatch "%a+" do
      redis:clear()
      allow(redis, "smallest", "recommended", "everything", "-" .. command)
      local engine = connect(redis)
      assert(admin:latch("gate"):set(2))
      local expected_count = engine:latch("gate"):count_down() and 1 or 2
      assert.equal(expected_count, admin:latch("gate"):count(), command)
      assert(engines.start_waiting(admin, "pool", { kind = "permit", permits = 1 }).answer())
      local is_forced, outcome = engine:force_release "pool"
      assert.is_true(is_forced ~= nil or outcome == "denied", command)
      local counts = { redis:call("GET", "app:pool"), redis:call("ZCARD", "{app:pool}:timeout") }
      assert.same(is_forced and { "1", 0 } or { "0", 1 }, counts, command)
    end
  end)

  it("as recommended is refused nothing, and keeps a lock through a flush", function()
    redis:open_era(ERA)
    allow(redis, "smallest", "recommended")
    pass_a_lock(redis, engines.NO_POLLING)
    local engine = connect(redis)
    local _, events = engines.hold(engine, "door")
    assert.equal("busy", engines.outcome(connect(redis):try "door"))
    redis:call "FLUSHALL"
    engines.await_event(engine, events, "recovered restored")
    assert.same({}, redis:call("ACL", "LOG"))
  end)

  it("in full lets a user question the fleet of its own prefix only", function()
    allow(redis, "smallest", "recommended", "everything")
    local url = redis.url:gsub("//", "//ann:ann@")
    for prefix, status in pairs { ["app:"] = 0, ["other:"] = 77, [""] = 77 } do
      local argv = { support.paths.leasedog, "fleet", "--url", url, "--prefix", prefix }
      assert.equal(status, support.run(argv).status, prefix)
    end
  end)

  it("of 0.1.0, which lacks the fleet's channel, brings no warning", function()
    allow(redis, "~app:* &redisson_* &leasedog* +@all")
    local url = redis.url:gsub("//", "//ann:ann@")
    local words = { "run", "--url", url, "--prefix", "app:", "door", "sleep", "0.2" }
    local result = support.run { support.paths.leasedog, unpack(words) }
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.is_not_nil(redis:call("ACL", "LOG")[1])
  end)

  it("of 0.1.0 has the doctor name the fleet's channels, and `fleet` point to it", function()
    allow(redis, "~app:* &redisson_* &leasedog* +@all")
    local engine = connect(redis)
    local function check_fleet()
      for _, finding in ipairs(assert(engine:diagnose())) do
        if finding.check == "fleet" then
          return finding
        end
      end
      error "the doctor has no such check"
    end
    local admin = { support.paths.leasedog, "fleet", "--url", redis.url, "--prefix", "app:" }
    assert.matches("^no engine answered.*leasedog doctor", support.run(admin).stdout)
    assert(engine:acquire "door")
    local finding = check_fleet()
    assert.equal("warning", finding.severity)
    assert.matches("&app:leasedog:fleet:*", finding.summary, 1, true)
    assert.matches("silent\n.*leasedog doctor", support.run(admin).stdout)
    redis:call("ACL", "SETUSER", "ann", "&app:leasedog:fleet:*")
    assert.equal("ok", check_fleet().severity)
  end)

  it("of 0.1.0 brings a warning if the engine follows a pushed policy", function()
    allow(redis, "~app:* ~pushed_policy:app:* &redisson_* &leasedog* +@all")
    local function follow(username)
      local warnings = {}
      local function log(notice, message)
        warnings[#warnings + 1] = notice == "warning" and message or nil
      end
      local options = { username = username, password = username, prefix = "app:", log = log }
      options.policy = "fleet"
      local engine = engines.connect(redis, nil, options)
      return engine, warnings, assert(engine:acquire(username or "other", { wait = "20s" }))
    end
    local allowed, no_warnings = follow()
    local denied, warnings, lock = follow "ann"
    engines.await(denied, function()
      return warnings[1]
    end, "a warning", 20000)
    assert.matches("&app:leasedog:fleet:*", warnings[1], 1, true)
    assert(lock:release { wait = true })
    allowed:dispatch(math.huge)
    assert.same({}, no_warnings)
  end)

  it("in full is refused nothing", function()
    allow(redis, "smallest", "recommended", "everything")
    pass_a_lock(redis, engines.NO_POLLING)
    use_everything(connect(redis))
    assert.same({}, redis:call("ACL", "LOG"))
  end)

  it("for a cluster is refused nothing, and without the slot map says so #redis7", function()
    local cluster = deployments.start_cluster()
    for _, node in ipairs(cluster.servers) do
      allow(node, "smallest", "recommended", "everything", "cluster")
    end
    pass_a_lock(cluster, engines.NO_POLLING)
    use_everything(connect(cluster))
    for _, node in ipairs(cluster.servers) do
      assert.same({}, node:call("ACL", "LOG"))
    end
    allow(cluster.servers[1], "smallest")
    local elsewhere = cluster:name_on(cluster.servers[2], "app:far"):sub(#"app:" + 1)
    assert.matches("needs CLUSTER SLOTS", select(3, connect(cluster):acquire(elsewhere)))
  end)

  it("for sentinels is enough to find the primary and to do without a dead replica", function()
    local service = deployments.start_sentinel()
    for _, sentinel in ipairs(service.sentinels) do
      allow(sentinel, "sentinel")
    end
    service:replicas()[1]:stop()
    local url = service.url .. "?sentinel_username=ann&sentinel_password=ann"
    assert(engines.connect({ url = url }):acquire("door", { wait = "30s" }))
  end)
end)
