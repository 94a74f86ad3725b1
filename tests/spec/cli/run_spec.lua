local cli = require "support.cli"
local support = require "support"
local uv = require "luv"

describe("leasedog run", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("passes on input, the name and the token, and exits as the command does", function()
    local script = 'cat; echo "$LEASEDOG_NAME $LEASEDOG_TOKEN"; exit 7'
    local result = cli.run(redis, { "夜間 {job}" }, script, { stdin = "input " })
    assert.matches("^input 夜間 {job} %d+\n$", result.stdout)
    assert.same({ 7, "" }, { result.status, result.stderr })
    assert.equal(128 + 9, cli.run(redis, { "a" }, "kill -9 $$").status)
    redis:assert_clean()
  end)

  it("leaves the command's options to the command, and takes any name", function()
    local plain = cli.call("run", "--url", redis.url, "a", "-n", "echo", "-n", "--help")
    assert.equal("--help", plain.stdout)
    assert.equal("-a\n", cli.run(redis, { "--", "-a" }, "printenv LEASEDOG_NAME").stdout)
  end)

  it("exits as a shell does when the command cannot run", function()
    assert.equal(127, cli.call("run", "--url", redis.url, "a", "--", "/no/such/command").status)
    assert.equal(126, cli.call("run", "--url", redis.url, "a", "--", support.temp_dir()).status)
    redis:assert_clean()
  end)

  it("gives the command no descriptor or signal setting of its own", function()
    for _, probe in ipairs { "ls /proc/self/fd", "grep -E 'Sig(Blk|Ign)' /proc/self/status" } do
      local direct = support.spawn { "sh", "-c", "exec " .. probe }
      assert.equal(direct:succeed(), cli.spawn_run(redis, { "a" }, "exec " .. probe):succeed())
    end
  end)

  it("works with its standard descriptors closed", function()
    local script = 'exec "$0" run -v --url "$1" a -- sh -c "exit 5" <&- >&- 2>&-'
    assert.equal(5, support.run({ "sh", "-c", script, support.paths.leasedog, redis.url }).status)
    redis:assert_clean()
  end)

  it("gives up on a taken lock as it is told to", function()
    cli.hold(redis, { "a" })
    local refused = cli.run(redis, { "-n", "a" }, "echo ran")
    assert.same({ 1, "" }, { refused.status, refused.stdout })
    assert.matches('"a" %(busy%)', refused.stderr)
    local started_ms = support.now_ms()
    local timed_out = cli.run(redis, { "-q", "-w", "0.5", "-E", "0", "a" }, "echo ran")
    assert.same({ status = 0, stdout = "", stderr = "" }, timed_out)
    assert.is_true(support.now_ms() - started_ms >= 500)
  end)

  it("tells a conflict and a refusal from a busy lock", function()
    redis:call("SET", "data", "precious")
    assert.equal(65, cli.run(redis, { "-E", "9", "data" }, "true").status)
    assert.equal("precious", redis:call("GET", "data"))
    local guarded = support.start_redis { password = "right" }
    assert.equal(77, cli.run({ url = guarded.url:gsub("right", "wrong") }, { "a" }, "true").status)
  end)

  it("releases only when the whole group is gone", function()
    local dir = support.temp_dir()
    local script = "(until [ -e go ]; do sleep 0.02; done) & echo $$; exit 3"
    local wrapper = cli.spawn_run(redis, { "a" }, script, { cwd = dir })
    cli.await_death(wrapper:expect "(%d+)\n")
    support.throughout(200, function()
      return redis:call("EXISTS", "a") == 1
    end)
    support.write_file(dir .. "/go", "")
    assert.equal(3, wrapper:wait().status)
    redis:assert_clean()
  end)

  it("neither waits for nor signals an allowed daemon, or a child that it inherited", function()
    local script = [[timeout 60 sleep 60 & echo $!
      exec "$0" run --allow-daemons --url "$1" a -- sh -c "$2"]]
    local job = "(setsid sh -c 'echo $$; exec sleep 60 >&-' &) | cat; kill $$"
    local result = support.run { "sh", "-c", script, support.paths.leasedog, redis.url, job }
    assert.equal(128 + 15, result.status)
    for _, pid in ipairs { assert(result.stdout:match "(%d+)\n(%d+)") } do
      assert.is_true(support.is_alive(pid))
      uv.kill(tonumber(pid), "sigterm")
    end
  end)

  it("keeps the name taken for a minimum hold or a cooldown", function()
    for name, option in pairs { a = "--min-hold", b = "--cooldown" } do
      assert.equal(0, cli.run(redis, { option, "10min", name }, "true").status)
      assert.near(590000, redis:call("PTTL", name), 10000)
      assert.equal(1, cli.run(redis, { "-n", name }, "true").status)
    end
    cli.spawn_run(redis, { "--min-hold", "50ms", "c" }, "sleep 0.1"):succeed()
    assert.equal(0, redis:call("EXISTS", "c"))
  end)

  it("labels the hold", function()
    cli.hold(redis, { "--label", "nightly backup", "a" })
    assert.matches("nightly backup", redis:call("HVALS", "a")[1])
  end)

  it("shares a lock among readers, or among a number of permits", function()
    cli.hold(redis, { "--kind", "read", "a" })
    assert.equal(0, cli.run(redis, { "-n", "--kind", "read", "a" }, "true").status)
    assert.equal(1, cli.run(redis, { "-n", "--kind", "write", "a" }, "true").status)
    cli.hold(redis, { "--permits", "2", "b" })
    cli.hold(redis, { "--permits", "2", "b" })
    assert.equal(1, cli.run(redis, { "-n", "--permits", "2", "b" }, "true").status)
  end)

  it("loses no update among eight processes, whose tokens only rise", function()
    local dir, workers = support.temp_dir(), {}
    support.write_file(dir .. "/count", "0")
    local script = [[for i in 1 2 3 4 5 6 7 8 9 10; do "$0" run --url "$1" count -- sh -c '
      n=$(cat count); echo $LEASEDOG_TOKEN >>tokens; echo $((n + 1)) >count' || exit; done]]
    for i = 1, 8 do
      local argv = { "sh", "-c", script, support.paths.leasedog, redis.url }
      workers[i] = support.spawn(argv, { cwd = dir, group = true })
    end
    for _, worker in ipairs(workers) do
      worker:succeed(60000)
    end
    assert.equal("80\n", support.read_file(dir .. "/count"))
    local previous = 0
    for token in io.lines(dir .. "/tokens") do
      assert.is_true(tonumber(token) > previous)
      previous = tonumber(token)
    end
    redis:assert_clean()
  end)
end)
