local cli = require "support.cli"
local support = require "support"

local function words_of(text)
  local words = {}
  for word in text:gmatch "%S+" do
    table.insert(words, word)
  end
  return words
end

local function count(text, plain)
  return select(2, text:gsub(plain, ""))
end

describe("leasedog run", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  -- `line` is shell, in which `run` stands for `leasedog run`.
  local function shell(line)
    local dir = support.temp_dir()
    local script = '#!/bin/sh\nexec "%s" run --url "%s" "$@"\n'
    support.write_file(dir .. "/run", script:format(support.paths.leasedog, redis.url))
    local env = { PATH = dir .. ":" .. os.getenv "PATH", RUN = dir .. "/run", SHELL = false }
    return support.spawn({ "sh", "-c", 'chmod +x "$RUN"; ' .. line }, { env = env, group = true })
  end

  describe("with --min-hold", function()
    local kinds = { "-x", "--kind fenced", "--kind fair", "--kind write", "-s", "--permits 1" }
    for _, kind in ipairs(kinds) do
      it("keeps the name after a crash: " .. kind, function()
        local words = words_of(kind .. " --watchdog 1s --min-hold 10min a")
        local holder = cli.hold(redis, words)
        support.sleep(400) -- A renewal must not shorten it.
        holder:signal "KILL"
        local rival = words_of((kind == "-s" and "--kind write" or kind) .. " -w 1.2 a")
        assert.equal(1, cli.run(redis, rival, "true").status)
      end)
    end

    it("goes on renewing after the minimum, and then frees the name", function()
      cli.spawn_run(redis, words_of "--watchdog 1s --min-hold 200ms a", "sleep 1.3"):succeed()
      redis:assert_clean()
    end)

    it("keeps the name after a fixed lease has ended the command", function()
      local words = words_of "--lease 1s --min-hold 10min a"
      assert.equal(75, cli.run(redis, words, "sleep 60").status)
      assert.near(590000, redis:call("PTTL", "a"), 10000)
    end)

    it("uses up no period for a command that could not start", function()
      for _, options in ipairs { "--min-hold 10min", "-s --min-hold 10min", "--cooldown 10min" } do
        assert.equal(127, shell("run " .. options .. " a /no/such/command"):wait().status)
        redis:assert_clean()
      end
    end)
  end)

  describe("with -w", function()
    it("waits for a Redis that starts late", function()
      redis:stop()
      local waiter = cli.spawn_run(redis, { "-w", "15s", "a" }, "echo ran")
      waiter:expect("cannot connect", "stderr")
      redis:restart()
      assert.equal("ran\n", waiter:succeed())
    end)

    it("waits for a Redis that answers late", function()
      local policy = support.temp_file("hasty.lua", "return { command_timeout = '100ms' }")
      redis:pause()
      local waiter = cli.spawn_run(redis, { "--policy", policy, "-w", "15s", "a" }, "echo ran")
      waiter:expect("Redis", "stderr")
      redis:resume()
      assert.equal("ran\n", waiter:succeed())
    end)

    it("gives the cause once, as it does without", function()
      redis:stop()
      for _, words in ipairs { { "-w", "0.3", "a" }, { "-n", "a" }, { "a" } } do
        local result = cli.run(redis, words, "echo ran")
        assert.same({ 69, 1 }, { result.status, count(result.stderr, "cannot connect") })
      end
    end)

    it("does not outwait a wrong password", function()
      local guarded = support.start_redis { password = "right" }
      local url = guarded.url:gsub("right", "wrong")
      assert.equal(77, cli.run({ url = url }, { "-w", "1h", "a" }, "true").status)
    end)
  end)

  describe("inside itself", function()
    for line, message in pairs {
      ["run a run a true"] = "deadlock; --reenter",
      ["run a run b run -w 1h a true"] = "deadlock; --reenter",
      ['run a env -i setsid -w "$RUN" a true'] = "deadlock; --reenter",
      ["run --prefix p: a run p:a true"] = "deadlock; --reenter",
      ["run a run -s a true"] = "deadlock; --reenter",
      ["run --kind fair a run --kind fair a true"] = "deadlock; --reenter",
      ["run --permits 1 a run --permits 1 a true"] = "deadlock; --reenter",
      ["run -s a run --reenter a true"] = "cannot become an exclusive",
      ["run -o a run --reenter a true"] = "neither --allow-daemons nor --close",
    } do
      it("fails at once: " .. line, function()
        local result = shell(line):wait()
        assert.matches(message, result.stderr, 1, true)
        assert.equal(64, result.status)
      end)
    end

    it("makes a console in its job fail at once, unless the lock is another", function()
      local function console_under_run(line, url)
        local console = ('"%s" console --prefix p: --url %s'):format(support.paths.leasedog, url)
        return shell(("echo %s | run --prefix p: a %s"):format(line, console))
      end
      local result = console_under_run("acquire b a", redis.url):wait()
      assert.matches("holds a, so waiting would deadlock", result.stderr)
      assert.equal(64, result.status)
      console_under_run("acquire b", redis.url):succeed()
      console_under_run("acquire a", support.start_redis().url):succeed()
    end)

    it("re-enters when told to, with the same token, and leaves the lock held", function()
      local inner = "run --reenter a printenv LEASEDOG_TOKEN; run -nq a true; echo $?"
      local output = shell("run a -c 'echo $LEASEDOG_TOKEN; " .. inner .. "'"):succeed()
      assert.matches("^(%d+)\n%1\n1\n$", output)
      redis:assert_clean()
    end)

    it("reads again, ahead of a writer that waits for the first read", function()
      local go = support.temp_dir() .. "/go"
      local line = "run -s a -c 'echo in; until [ -e %s ]; do sleep .02; done; run -s a echo again'"
      local reader = shell(line:format(go))
      reader:expect "in"
      local writer = cli.spawn_run(redis, { "--kind", "write", "a" }, "true")
      cli.await_waiter(redis, "a")
      support.write_file(go, "")
      assert.equal("in\nagain\n", reader:succeed())
      writer:succeed()
    end)

    it("takes what the enclosing run does not hold", function()
      shell("run --permits 2 a run --permits 2 a true"):succeed()
      local other = support.start_redis()
      local holder = cli.hold(other, { "b" })
      local inner = shell(("run b run --url %s --reenter b echo ran"):format(other.url))
      cli.await_waiter(other, "b")
      assert.equal("", inner:stdout())
      holder:close_stdin()
      assert.equal("ran\n", inner:succeed())
    end)
  end)

  describe("with the options of flock", function()
    it("runs a line of shell", function()
      assert.equal("1\n2\n", shell("run a -c 'echo 1; echo 2'"):succeed())
      assert.equal("bash\n", shell([[SHELL=bash run --command 'echo $0' a]]):succeed())
    end)

    for _, holder_option in ipairs { "-s", "-x" } do
      it("exits as flock does beside a holder with " .. holder_option, function()
        local file = support.temp_file("lock", "")
        local argv = { "flock", holder_option, file, "-c", "echo holding; cat" }
        support.spawn(argv, { stdin = true }):expect "holding"
        cli.hold(redis, { holder_option, "a" })
        for _, options in ipairs {
          "-n",
          "-xn",
          "-en",
          "-sn",
          "-s -x --nb",
          "--shared --nonblocking -E 9",
          "--exclusive --nonb --conflict-exit-code 0",
          "-n -w 3600",
          "-w 0",
          "-o --timeout .3",
          "-s --wait 3e-1",
        } do
          local expected = shell(("flock %s %s -c 'exit 7'"):format(options, file)):wait().status
          local status = shell(("run %s a -c 'exit 7'"):format(options)):wait().status
          assert.equal(expected, status, options)
        end
      end)

      it("waits for a holder of the other sort, with " .. holder_option, function()
        local holder = cli.hold(redis, { holder_option, "a" })
        local words = holder_option == "-x" and { "-s", "a" } or { "a" }
        local waiter = cli.spawn_run(redis, words, "echo ran")
        cli.await_waiter(redis, "a")
        assert.equal("", waiter:stdout())
        holder:close_stdin()
        assert.equal("ran\n", waiter:succeed())
      end)
    end
  end)

  it("does not wait out a conflict that no holder causes", function()
    redis:call("SADD", "redisson_lock_token:{a}", "precious")
    local result = cli.run(redis, { "--kind", "fenced", "a" }, "echo ran")
    assert.same({ 65, "" }, { result.status, result.stdout })
  end)

  it("takes turns with short runs of the other sort", function()
    local loop = "for i in 1 2 3 4 5 6 7 8 9 10; do run %s a true || exit; done"
    local readers, writers = shell(loop:format "-s"), shell(loop:format "-x")
    readers:succeed()
    writers:succeed()
  end)

  it("says how it reads a bare lease", function()
    for _, option in ipairs { "--lease", "--watchdog" } do
      local result = cli.run(redis, { option, "30000", "a" }, "true")
      local message = "leasedog: %s 30000 is read as 30000ms; for seconds, write 30000s\n"
      assert.same({ 0, message:format(option) }, { result.status, result.stderr })
      assert.equal("", cli.run(redis, { option, "30s", "a" }, "true").stderr)
    end
  end)
end)
