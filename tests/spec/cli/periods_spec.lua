local cli = require "support.cli"
local deployments = require "support.deployments"
local null = require("cjson").null
local operator = require "support.operator"
local quorum = require "support.quorum"
local support = require "support"

local EVERY = { "--every", "30d", "job" }
local PERIOD_KEY, JOBS_KEY = "leasedog:tokens:period:job", "leasedog:tokens:jobs"

local function outcome_of(result)
  return { result.status, result.stdout }
end

local function check_once_a_period(target)
  assert.same({ 3, "failed\n" }, outcome_of(cli.run(target, EVERY, "echo failed; exit 3")))
  local runs, output = {}, ""
  for index = 1, 3 do
    runs[index] = cli.spawn_run(target, EVERY, "echo ran")
  end
  for _, run in ipairs(runs) do
    local result = run:wait()
    assert.equal(0, result.status, result.stderr)
    output = output .. result.stdout
  end
  assert.equal("ran\n", output)
end

describe("leasedog run --every", function()
  it("runs once a period, and again in the next", function()
    local redis = support.start_redis()
    check_once_a_period(redis)
    assert.matches("^%d+:2592000000:%d+$", redis:call("HGET", JOBS_KEY, "job"))
    assert.is_true(redis:call("PTTL", PERIOD_KEY) > 0)
    local start_ms = tonumber(redis:call("GET", PERIOD_KEY))
    redis:call("SET", PERIOD_KEY, ("%.0f"):format(start_ms - start_ms % 2592000000 - 1))
    assert.same({ 0, "ran\n" }, outcome_of(cli.run(redis, EVERY, "echo ran")))
  end)

  it("keeps its period through a run by hand, until it is retired", function()
    local redis = support.start_redis()
    cli.run(redis, EVERY, "true")
    cli.run(redis, { "job" }, "true")
    assert.equal(2592000000, operator.json(redis, "metrics").jobs[1].period_ms)
    assert.same({ name = "job" }, operator.json(redis, "retire", "job"))
    assert.is_nil(operator.run(redis, "metrics").stdout:find 'name="job"')
    assert.equal("retired", operator.json(redis, "history", "-n", "1")[1].event)
    assert.equal(1, operator.run(redis, "retire", "job").status)
    cli.run(redis, { "job" }, "true")
    assert.equal(null, operator.json(redis, "metrics").jobs[1].period_ms)
    assert.matches("^retired job", operator.script(redis, "retire job").stdout)
  end)

  it("is in the metrics from its first start, though it never succeeds", function()
    local redis = support.start_redis()
    cli.run(redis, EVERY, "false")
    local job = operator.json(redis, "metrics").jobs[1]
    assert.same({ 2592000000, null }, { job.period_ms, job.last_success_ms })
    assert.near(os.time(), job.first_start_ms / 1000, 60)
    cli.run(redis, EVERY, "false")
    assert.same({ job }, operator.json(redis, "metrics").jobs)
    local text = operator.run(redis, "metrics").stdout
    assert.matches('\nleasedog_job_first_start_timestamp_seconds{name="job"} %d', text)
    assert.is_nil(text:find "\nleasedog_job_last")
    assert.equal(0, operator.run(redis, "retire", "job").status)
    assert.same({}, operator.json(redis, "metrics").jobs)
    cli.run(redis, EVERY, "true")
    assert.equal(null, operator.json(redis, "metrics").jobs[1].first_start_ms)
  end)

  it("has a period from its first start, if it has succeeded only by hand", function()
    local redis = support.start_redis()
    cli.run(redis, { "job" }, "true")
    local job = operator.json(redis, "metrics").jobs[1]
    cli.hold(redis, EVERY)
    support.wait_until(function()
      return redis:call("HGET", JOBS_KEY, "job"):find ":2592000000:"
    end, "the period")
    job.period_ms = 2592000000
    assert.same({ job }, operator.json(redis, "metrics").jobs)
  end)

  it("keeps its success on a quorum of which one server knows only a later start", function()
    local servers = quorum.start(3)
    operator.connect(servers)
    servers:await_votes()
    servers.servers[3]:stop()
    servers.servers[1]:call("HSET", JOBS_KEY, "job", "9000:60000:", "new", "9000:60000:")
    servers.servers[2]:call("HSET", JOBS_KEY, "job", "5000:60000:7", "new", "5000:60000:")
    local jobs = operator.json(servers, "metrics").jobs
    assert.same({ 2, 5000, 5000 }, { #jobs, jobs[1].last_success_ms, jobs[2].first_start_ms })
  end)

  it("stays retired on a quorum of which one server has missed that", function()
    local servers = quorum.start(3)
    operator.connect(servers)
    servers:await_votes()
    cli.run(servers, EVERY, "true")
    local success = support.wait_until(function()
      return servers.servers[1]:call("HGET", JOBS_KEY, "job")
    end, "the note of the success")
    assert.equal(0, operator.run(servers, "retire", "job").status)
    servers.servers[1]:call("HSET", JOBS_KEY, "job", success)
    assert.same({}, operator.json(servers, "metrics").jobs)
  end)

  it("does so on a cluster", function()
    check_once_a_period(deployments.start_cluster())
  end)

  it("does so on a quorum, with a server down", function()
    local servers = quorum.start(3)
    operator.connect(servers)
    servers:await_votes()
    check_once_a_period(servers)
    servers:await_count_with(PERIOD_KEY, 3)
    servers.servers[1]:stop()
    servers.servers[2]:call("DEL", PERIOD_KEY)
    assert.same({ 0, "" }, outcome_of(cli.run(servers, EVERY, "echo again")))
  end)

  it("stays done on a quorum whose servers lose the record one after another", function()
    local servers = quorum.start(3)
    operator.connect(servers)
    servers:await_votes()
    check_once_a_period(servers)
    for _, server in ipairs(servers.servers) do
      support.wait_until(function() -- a run waits only briefly for a slow server
        assert.same({ 0, "" }, outcome_of(cli.run(servers, EVERY, "echo again")))
        return servers:count_with(PERIOD_KEY) == 3
      end, "every server to have the record")
      server:call("DEL", PERIOD_KEY)
    end
    assert.same({ 0, "" }, outcome_of(cli.run(servers, EVERY, "echo again")))
  end)

  it("leaves the period open after a crash", function()
    local redis = support.start_redis()
    local crashing = cli.hold(redis, { "--watchdog", "1s", unpack(EVERY) })
    crashing:signal "KILL"
    assert.same({ 0, "ran\n" }, outcome_of(cli.run(redis, EVERY, "echo ran")))
  end)

  it("exits with 0 if the period is done, though the lock is taken", function()
    local redis = support.start_redis()
    cli.run(redis, { "--cooldown", "1h", unpack(EVERY) }, "true")
    assert.same({ 0, "" }, outcome_of(cli.run(redis, EVERY, "echo again")))
    assert.same({ 0, "" }, outcome_of(cli.run(redis, { "-n", unpack(EVERY) }, "echo again")))
    redis:call("DEL", PERIOD_KEY)
    assert.same({ 1, "" }, outcome_of(cli.run(redis, { "-n", unpack(EVERY) }, "echo again")))
  end)

  it("refuses a period without a unit, and a lock that several may hold", function()
    for _, words in ipairs { { "--every", "60" }, { "--every", "0s" }, { "--every=1h", "-s" } } do
      assert.equal(64, cli.call("run", words[1], words[2], "job", "--", "true").status)
    end
  end)
end)

describe("leasedog run", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("ends a hung job at --max-hold, and keeps the lock until it is gone", function()
    local words = { "--max-hold", "500ms", "--kill-after", "500ms", unpack(EVERY) }
    local wrapper = cli.spawn_run(redis, words, cli.family 'trap "echo TERM" TERM')
    local shell, grandchild = cli.await_family(wrapper)
    local result = wrapper:wait()
    assert.equal(124, result.status)
    assert.matches("TERM", result.stdout)
    assert.matches("as long as %-%-max%-hold allows", result.stderr)
    cli.await_death(shell, grandchild)
    local records = operator.json(redis, "history")
    assert.same({ 124, "released" }, { records[2].exit_status, records[3].event })
    assert.equal(0, redis:call("EXISTS", PERIOD_KEY, "job"))
    assert.equal(null, operator.json(redis, "metrics").jobs[1].last_success_ms)
    assert.equal(5, cli.run(redis, { "--max-hold", "1h", "job" }, "exit 5").status)
  end)

  it("labels the lock with the user and the program, without its arguments", function()
    cli.hold(redis, { "job" })
    local user = support.run({ "id", "-un" }).stdout:match "%S+"
    assert.equal(user .. ": sh", operator.json(redis, "status", "job").holders[1].label)
  end)

  it("remembers the last success of 1,000 jobs, and those with a period first", function()
    local fill = "for i = 1, 1000 do redis.call('HSET', KEYS[1], i, '5:' .. i % 2 .. ':1') end"
    redis:call("EVAL", fill, 1, JOBS_KEY)
    cli.run(redis, { "job" }, "true")
    assert.equal(1000, redis:call("HLEN", JOBS_KEY))
    assert.matches("^%d+:0:%d+$", redis:call("HGET", JOBS_KEY, "job"))
    local _, periodic_count = table.concat(redis:call("HVALS", JOBS_KEY)):gsub("5:1:1", "")
    assert.equal(500, periodic_count)
  end)
end)
