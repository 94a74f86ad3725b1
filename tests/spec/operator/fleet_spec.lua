local cjson = require "cjson"
local cli = require "support.cli"
local deployments = require "support.deployments"
local engines = require "support.engines"
local operator = require "support.operator"
local quorums = require "support.quorum"
local support = require "support"

local ODD = 'a"b\n\27[31m$(x)\255'

-- Each line of its input is run as Lua, and is answered with "done <number>".
local PROCESS = [[
  engine = assert(require("leasedog").connect { url = %q, policy_source = %q, log = false })
  kept = {}
  function take(name, options) kept[#kept + 1] = assert(engine:acquire(name, options)) end
  function want(name, options) kept[#kept + 1] = engine:acquire_async(name, options, print) end
  local count = 0
  for line in io.lines() do
    assert(loadstring(line))()
    count = count + 1
    print("done " .. count)
    io.stdout:flush()
  end
]]

local function start_process(server, policy)
  local source = PROCESS:format(server.url, "return { " .. (policy or "") .. " }")
  local process, count = support.spawn_lua(source, { stdin = true }), 0
  function process.run(line, ...)
    count = count + 1
    process:write(line:format(...):gsub("\\\n", "\\n") .. "\n")
    process:expect("done " .. count, nil, 60000)
  end
  return process
end

local function await_report(server, words, is_ready)
  return support.wait_until(function()
    local report = operator.json(server, unpack(words))
    return is_ready(report) and report, cjson.encode(report)
  end, table.concat(words, " "), 30000)
end

local function await_verdict(server, name, deadlock)
  return await_report(server, { "why", name }, function(report)
    return report.deadlock == deadlock
  end)
end

local function await_engines(server, count)
  return await_report(server, { "fleet" }, function(report)
    local heard_count = 0
    for _, engine in ipairs(report.engines) do
      heard_count = heard_count + (engine.is_silent and 0 or 1)
    end
    return heard_count == count and #report.engines == count
  end).engines
end

local function deadlock(server, options)
  local first, second = start_process(server, 'version = "v7"'), start_process(server)
  first.run("take('orders', %s)", options)
  second.run("take('stock', %s)", options)
  first.run("want('stock', %s)", options)
  second.run("want('orders', %s)", options)
  return first, second
end

describe("a fleet", function()
  for _, topology in ipairs {
    { "one server", support.start_redis },
    { "Sentinel", deployments.start_sentinel },
    { "a cluster", deployments.start_cluster },
    {
      "a quorum",
      function()
        return quorums.start(3)
      end,
    },
  } do
    it("is listed, explained and measured on " .. topology[1], function()
      local server = topology[2]()
      local first, second = deadlock(server, "{ wait = math.huge, label = 'checkout' }")
      local why = await_verdict(server, "orders", "likely")
      assert.same(
        { first.pid, "orders", "stock", second.pid, "stock", "orders" },
        {
          why.cycle[1].pid, why.cycle[1].holds, why.cycle[1].waits_for,
          why.cycle[2].pid, why.cycle[2].holds, why.cycle[2].waits_for,
        }
      )
      assert.same({ second.pid, "checkout" }, { why.waiters[1].pid, why.waiters[1].label })
      for _, engine in ipairs(await_engines(server, 2)) do
        assert.same({ 1, 1 }, { engine.held, engine.waiting })
        assert.equal(engine.pid == first.pid and "v7" or cjson.null, engine.policy_version)
      end

      assert.equal(0, cli.run(server, { "nightly" }, "true").status)
      local text = operator.run(server, "metrics").stdout
      local labels = 'engine="%x+",host="[^"]+",pid="' .. first.pid .. '"'
      assert.matches("\nleasedog_held{" .. labels .. "} 1\n", text)
      local stamp = text:match '\nleasedog_job_last_success_timestamp_seconds{name="nightly"} (%S+)'
      assert.near(os.time(), tonumber(stamp), 60)
      assert.equal(1, select(2, text:gsub("timestamp_seconds{", "")))

      second:pause()
      await_report(server, { "fleet" }, function(report)
        local silent = {}
        for _, engine in ipairs(report.engines) do
          silent[#silent + 1] = engine.is_silent and engine.pid or nil
        end
        return #silent == 1 and silent[1] == second.pid and report.unnamed_count == 0
      end)
      second:resume()
    end)
  end

  it("answers while a server of its quorum is frozen", function()
    local quorum = quorums.start(3)
    deadlock(quorum, "{ wait = math.huge }")
    await_engines(quorum, 2)
    quorum.servers[1]:pause()
    await_verdict(quorum, "orders", "likely")
    assert.equal(2, #operator.json(quorum, "metrics").engines)
    quorum.servers[1]:resume()
  end)

  it("names a silent holder on a quorum only if no majority's rosters lack it", function()
    local quorum = quorums.start(3)
    assert(engines.connect(quorum):acquire "door")
    local function enter(server)
      local entry = ("1 %d000 60000 1 7:gone"):format(os.time() + 60)
      server:call("HSET", "leasedog:tokens:era:roster", "leasedog", "roster 1", "ab", entry)
    end
    enter(quorum.servers[1])
    await_engines(quorum, 1)
    enter(quorum.servers[2])
    assert.matches("\ngone +7 [^\n]*silent", operator.run(quorum, "fleet").stdout)
  end)

  it("has idle engines, but none of another prefix or database, nor the dead", function()
    local redis = support.start_redis()
    engines.connect(redis)
    engines.connect(redis, nil, { prefix = "other:" }):acquire "door"
    engines.connect({ url = redis.url .. "/1?restart_grace=0" }):acquire "door"
    local doomed = start_process(redis, 'lease = "1s"')
    doomed.run "take 'door'"
    await_engines(redis, 2)
    doomed:kill()
    assert.equal(0, await_engines(redis, 1)[1].held)
    assert.matches("^HOST +PID +VERSION +POLICY", operator.script(redis, "fleet").stdout)
  end)

  it("keeps other people's text as text", function()
    local redis = support.start_redis()
    local first, second = start_process(redis), start_process(redis)
    first.run("assert(engine:set_metric_labels(%q)) take('a')", "service=" .. ODD)
    second.run("take(%q) want('a', { wait = math.huge, label = %q })", ODD, ODD)
    first.run("want(%q, { wait = math.huge })", ODD)
    assert.equal(2, #await_verdict(redis, "a", "likely").cycle)
    for _, words in ipairs { { "why", "a" }, { "why", ODD }, { "fleet" }, { "metrics" } } do
      local text = operator.run(redis, unpack(words)).stdout
      assert.matches("x0a\\+x1b%[31m", text)
      assert.is_nil(text:find "[\27\255]" or text:find "unlock [^\n]*%$")
      assert.is_table(operator.json(redis, unpack(words)))
    end
  end)

  it("ignores a damaged question or answer", function()
    local redis = support.start_redis()
    local engine = engines.connect(redis)
    engine:acquire "door"
    await_engines(redis, 1)
    local channel = redis:call("PUBSUB", "CHANNELS", "leasedog:fleet:*")[1]
    for _, message in ipairs { "", "1\0", "1\0002\0step\0\0009:x", "1\0003\0new\0\0" } do
      assert.equal(1, redis:call("PUBLISH", channel, message))
    end
    local listener = redis:subscribe(channel)
    local asking = support.spawn { support.paths.leasedog, "--url", redis.url, "metrics" }
    local id, serial = listener:receive()[3]:match "^(%x+)%z(%x+)"
    local answers = channel .. ":" .. id .. ":" .. serial
    redis:call("PUBLISH", answers, "7\0-\0h\0a\0001:v0:0:0:0:0:6:a}\n=b,12:9:4:held1:x99:")
    asking:succeed()
    assert.matches("\nleasedog_held{[^\n]*} 1\n", asking:stdout())
    assert.is_nil(asking:stdout():find("a}", 1, true))
  end)

  it("waits for a large fleet for as long as its answers keep coming", function()
    local redis = support.start_redis()
    engines.connect(redis):acquire "door"
    await_engines(redis, 1)
    local channel, listeners = redis:call("PUBSUB", "CHANNELS", "leasedog:fleet:*")[1], {}
    for index = 1, 15 do
      listeners[index] = redis:subscribe(channel)
    end
    local asking = support.spawn { support.paths.leasedog, "--url", redis.url, "fleet", "--json" }
    for index, listener in ipairs(listeners) do
      local id, serial = listener:receive()[3]:match "^(%x+)%z(%x+)"
      support.run { "sleep", "0.1" }
      redis:call("PUBLISH", ("%s:%s:%s"):format(channel, id, serial), index .. "\0007\0h\0d\0")
    end
    asking:succeed()
    assert.equal(0, cjson.decode(asking:stdout()).unnamed_count)
  end)

  it("says which rights it lacks, and then explains what Redis shows", function()
    local redis = support.start_redis()
    engines.connect(redis):acquire "door"
    redis:call("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "resetchannels", "+@all")
    local deaf = { url = redis.url:gsub("//", "//deaf:secret@") }
    local refused = operator.run(deaf, "fleet")
    assert.equal(77, refused.status)
    assert.matches("&leasedog:fleet:*", refused.stderr, 1, true)
    local why = operator.json(deaf, "why", "door")
    assert.same({ "unknown", 1 }, { why.deadlock, #why.holders })
  end)
end)

describe("why", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("is certain of a cycle of owners among 20,000 locks, without a scan", function()
    local first = deadlock(redis, "{ wait = '10m', owner = 'task' }")
    first.run "for i = 1, 20000 do want('n' .. i, { wait = 0 }) end"
    await_report(redis, { "fleet" }, function(report)
      return #report.engines == 2 and report.engines[1].held + report.engines[2].held == 20002
    end)
    assert.near(550000, await_verdict(redis, "stock", "certain").ends_in_ms, 50000)
    local token = operator.run(redis, "why", "stock").stdout:match "%-%-token (%d+) stock\n"
    assert.equal(0, redis:calls "scan")
    assert.equal(0, operator.run(redis, "unlock", "--force", "--token", token, "stock").status)
    await_verdict(redis, "orders", "no")
  end)

  it("finds a longer cycle behind the name, through readers and a fair queue", function()
    local a, b, c = start_process(redis), start_process(redis), start_process(redis)
    a.run "take 'front' take 'one'"
    b.run "take('two', { kind = 'read' })"
    c.run "take('three', { kind = 'fair' })"
    a.run "want('two', { kind = 'write', wait = math.huge })"
    b.run "want('three', { kind = 'fair', wait = math.huge })"
    assert.same({}, await_verdict(redis, "front", "no").cycle)
    c.run "want('one', { wait = math.huge })"
    assert.equal(3, #await_verdict(redis, "front", "likely").cycle)
  end)

  it("doubts a cycle in which other tasks wait, or other permits may come free", function()
    local a, b = start_process(redis), start_process(redis)
    a.run "take('one', { owner = 'x' })"
    b.run "take 'two' want('one', { wait = math.huge })"
    a.run "want('two', { wait = math.huge, owner = 'y' })"
    assert.matches("different owners", await_verdict(redis, "one", "possible").reason)

    local c, d = start_process(redis), start_process(redis)
    engines.connect(redis):acquire("pool", { kind = "permit", permits = 2 })
    c.run "take('pool', { kind = 'permit', permits = 2 })"
    d.run "take 'three' want('pool', { kind = 'permit', permits = 2, wait = math.huge })"
    c.run "want('three', { wait = math.huge })"
    assert.matches("semaphore", await_verdict(redis, "three", "possible").reason)
  end)

  it("shows those who queue inside the holder's process", function()
    local process = start_process(redis)
    process.run "take('door', { owner = 'x' })"
    process.run "want('door', { owner = 'y', label = 'next', wait = math.huge })"
    local why = await_report(redis, { "why", "door" }, function(report)
      return report.waiters[1]
    end)
    assert.same({ "next", "no" }, { why.waiters[1].label, why.deadlock })
  end)

  it("counts a waiter of Java's, also beside one inside the holder's process", function()
    local process = start_process(redis)
    process.run "take('door', { owner = 'x' }) want('door', { owner = 'y', wait = math.huge })"
    redis:subscribe "redisson_lock__channel:{door}"
    local why = await_report(redis, { "why", "door" }, function(report)
      return report.waiters[1]
    end)
    assert.equal(1, why.unnamed_waiter_count)
    assert.matches("waiter  1 that Redis sees.*Java", operator.run(redis, "why", "door").stdout)
  end)

  it("says that it cannot see engines without pub/sub", function()
    redis:call("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "resetchannels", "+@all")
    local deaf = { url = redis.url:gsub("//", "//deaf:secret@") }
    start_process(deaf).run "take 'door'"
    local text = operator.run(redis, "why", "door").stdout
    assert.matches("no waiter is seen; one without pub/sub would not be", text)
    assert.matches("deadlock: unknown\n[^\n]*without pub/sub", text)
  end)

  it("does not vouch for a holder that it cannot ask", function()
    operator.store_hash(redis, "door", operator.JAVA, 1)
    assert.matches("Redisson", await_verdict(redis, "door", "unknown").reason)
    local process = start_process(redis)
    process.run "take 'gate'"
    await_verdict(redis, "gate", "no")
    process:pause()
    assert.matches("did not answer", await_verdict(redis, "gate", "unknown").reason)
    process:resume()
  end)
end)

describe("an engine's metrics", function()
  it("have its own labels, unless those would spoil them", function()
    local engine = engines.connect(support.start_redis())
    assert(engine:set_metric_labels "service=billing,zone=eu")
    for _, labels in ipairs { "a", "1a=b", "a=b,a=c", "le=1", "a-b=c", "a=" .. ("x"):rep(511) } do
      assert.equal("invalid", engines.outcome(engine:set_metric_labels(labels)))
    end
    local text = engine:metrics "prometheus"
    assert.matches('\nleasedog_held{service="billing",zone="eu"} 0\n', text)
    assert.matches('_total{service="billing",zone="eu",reason="forced"} 0\n', text)
  end)

  it("count the renewals that came late", function()
    local redis = support.start_redis()
    local early = engines.connect(redis, "lease = '30s', renew_ratio = 0.01")
    local late = engines.connect(redis, "lease = '3s', renew_ratio = 0.7")
    assert(early:acquire "one" and late:acquire "two")
    support.wait_until(function()
      return late:stats().late_renewals_total > 0 and early:stats().renewals_total > 0
    end, "a renewal of each")
    assert.equal(0, early:stats().late_renewals_total)
  end)
end)
