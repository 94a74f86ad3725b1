local cli = require "support.cli"
local support = require "support"

describe("the command line", function()
  it("gives help and the version", function()
    assert.matches("^leasedog %d+%.%d+%.%d+\n$", cli.call("--version").stdout)
    assert.matches("\n  run +run a command", cli.call("--help").stdout)
    local help = cli.call("run", "--help")
    assert.equal(0, help.status)
    assert.matches("%-w, %-%-wait DURATION", help.stdout)
    assert.equal(help.stdout, cli.call("help", "run").stdout)
    assert.equal(64, cli.call().status)
  end)

  for words, message in pairs {
    ["rnu"] = 'unknown command "rnu"; did you mean "run"?',
    ["run --leese 1s a -- true"] = 'did you mean "--lease"?',
    ["run -z a -- true"] = 'unknown option "-z"',
    ["force a"] = "`unlock --force NAME`",
    ["acquire a"] = "needs a live holder",
    ["run a -c echo hello"] = "one quoted line",
    ["run -u a -- true"] = "unlock --force",
    ["run --no-fork a -- true"] = "renew the lease",
    ["run -w -1 a -- true"] = "negative",
    ["run --watchdog 1s --policy game a -- true"] = "LEASEDOG_POLICY",
    ["run a -w"] = "--wait needs a value",
    ["run --quiet=yes a -- true"] = "--quiet takes no value",
    ["run -w soon a -- true"] = '"soon"',
    ["run -E 256 a -- true"] = "from 0 to 255",
    ["run --lease 30 a -- true"] = '"30" is not from 100ms to 30 days; a bare number is milli',
    ["run --lease 31d a -- true"] = "30 days",
    ["run --min-hold 30 a -- true"] = "with a unit",
    ["run --lease 1s --watchdog 1s a -- true"] = "not both",
    ["run --kind shared a -- true"] = "the kinds are: exclusive",
    ["run --kind read --permits 2 a -- true"] = "only with --kind permit",
    ["run --url= a -- true"] = "--url: the value is empty",
    ["run --url http://127.0.0.1 a -- true"] = "redis://",
    ["run a"] = "COMMAND is missing",
    ["run -- echo hello"] = "NAME is missing",
    ["run " .. ("n"):rep(1025) .. " -- true"] = "024",
    ["bench pipelind"] = 'did you mean "pipelined"?',
    ["bench hold extra"] = 'unexpected argument "extra"',
    ["bench pipelined --count 1,5"] = "not a whole number",
    ["bench hold --mode blocking"] = "loop and thread",
  } do
    it("refuses " .. words:sub(1, 50), function()
      local argv = {}
      for word in words:gmatch "%S+" do
        table.insert(argv, word)
      end
      local result = cli.call(unpack(argv))
      assert.matches(message, result.stderr, 1, true)
      assert.equal(64, result.status)
    end)
  end

  it("never shows the password of a misplaced URL", function()
    local url = "redis://:hunter2@127.0.0.1:1"
    for _, argv in ipairs {
      { url },
      { "bench", "hold", url },
      { "bench", "--ulr=" .. url, "hold" },
      { "bench", "hold", "--count", url },
    } do
      local result = cli.call(unpack(argv))
      assert.equal(64, result.status)
      assert.not_matches("hunter2", result.stderr)
    end
  end)

  it("takes passwords out of what ps shows, and out of run's messages", function()
    local redis = support.start_redis { password = "hunter2" }
    local function assert_hidden(pid)
      local shown = support.read_file("/proc/" .. pid .. "/cmdline")
      assert.matches("lease", shown)
      assert.not_matches("hunter2", shown)
    end
    local bare = "redis://127.0.0.1:" .. redis.port
    for _, url in ipairs { redis.url, bare .. "?password=hunter2", bare .. "?PASS=hunter2" } do
      local holder = cli.hold({ url = url }, { "-s", "a" })
      assert_hidden(holder.pid)
      assert_hidden(cli.child_of(holder.pid))
    end
    local console = support.spawn({ support.paths.leasedog, "--url=" .. redis.url, "console" }, {
      stdin = true,
    })
    console:write "status a\n"
    console:expect "read"
    assert_hidden(console.pid)
    local misplaced = cli.call("run", "-v", "--url", redis.url, redis.url, redis.url)
    assert.equal(127, misplaced.status)
    assert.not_matches("hunter2", misplaced.stderr)
  end)

  it("keeps a password from a file out of the job's environment", function()
    local redis = support.start_redis { password = "hunter2" }
    local env = { LEASEDOG_PASSWORD_FILE = support.temp_file("password", "hunter2\n") }
    local server = { url = "redis://127.0.0.1:" .. redis.port }
    assert.not_matches("hunter2", cli.spawn_run(server, { "a" }, "env", { env = env }):succeed())
  end)

  it("serves an operator while LEASEDOG_POLICY is broken", function()
    local redis = support.start_redis()
    cli.hold(redis, { "a" })
    for _, policy in ipairs { support.temp_file("broken.lua", "return {"), "/no/such/file.lua" } do
      local env = { LEASEDOG_URL = redis.url, LEASEDOG_POLICY = policy }
      for _, words in ipairs { { "list" }, { "status", "a" }, { "top" }, { "doctor" } } do
        local result = support.run({ support.paths.leasedog, unpack(words) }, { env = env })
        assert.equal(0, result.status, result.stderr)
        assert.matches("without LEASEDOG_POLICY", result.stderr)
      end
    end
    local env = { LEASEDOG_URL = redis.url, LEASEDOG_POLICY = "/no/such/file.lua" }
    support.spawn({ support.paths.leasedog, "unlock", "--force", "a" }, { env = env }):succeed()
    assert.equal(0, redis:call("EXISTS", "a"))
  end)

  it("takes the prefix from LEASEDOG_PREFIX unless one is given", function()
    local redis, options = support.start_redis(), { env = { LEASEDOG_PREFIX = "app:" } }
    local probe = ("redis-cli -p %d EXISTS app:a"):format(redis.port)
    assert.equal("1\n", cli.run(redis, { "a" }, probe, options).stdout)
    assert.equal("0\n", cli.run(redis, { "--prefix=", "a" }, probe, options).stdout)
  end)

  it("says how to name a server when there is none", function()
    local url = "redis://:hunter2@127.0.0.1:" .. support.free_port()
    for _, argv in ipairs { { "run", "a", "--", "echo", "ran" }, { "bench", "sequential" } } do
      local result = cli.call("--url", url, unpack(argv))
      assert.same({ 69, "" }, { result.status, result.stdout })
      assert.matches("--url redis://HOST:PORT or LEASEDOG_URL", result.stderr, 1, true)
      assert.not_matches("hunter2", result.stderr)
    end
  end)

  it("reads the server and the policy from the environment", function()
    local redis = support.start_redis()
    local env = { LEASEDOG_URL = redis.url }
    local argv = { support.paths.leasedog, "run", "--prefix", "app:", "a" }
    for _, word in ipairs { "redis-cli", "-p", redis.port, "PTTL", "app:a" } do
      table.insert(argv, word)
    end
    env.LEASEDOG_POLICY = support.temp_file("policy.lua", "return { lease = '1h' }")
    assert.is_true(tonumber(support.spawn(argv, { env = env }):succeed()) > 3000000)
    env.LEASEDOG_POLICY = support.temp_file("broken.lua", "return {")
    assert.equal(78, support.run(argv, { env = env }).status)
  end)
end)
