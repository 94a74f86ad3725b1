local cli = require "support.cli"
local support = require "support"

describe("the recipes of docs/production.md", function()
  local redis, directory

  -- The recipe, with this machine's server, files and programs in place of the example's.
  local function recipe(language)
    local page = support.read_file(support.paths.root .. "/docs/production.md")
    local text = page:match("```" .. language .. "\n(.-)```")
    local env = {}
    text = text
      :gsub("redis://locks%.example%.com:6379", "redis://127.0.0.1:" .. redis.port)
      :gsub("/etc/leasedog", directory)
      :gsub("/usr/local/bin", directory)
    for name, value in text:gmatch "%f[%u]([%u_]+)=(%S+)" do
      env[name] = value
    end
    return text, env
  end

  before_each(function()
    redis, directory = support.start_redis(), support.temp_dir()
    redis:call("CONFIG", "SET", "requirepass", "secret")
    local setup = [[cd "$0" && ln -s "$1" leasedog && echo secret > password &&
      printf '#!/bin/sh\necho reported\n' > report &&
      printf '#!/bin/sh\necho scheduling\nexec sleep 60\n' > scheduler &&
      chmod +x report scheduler]]
    assert.equal(0, support.run({ "sh", "-c", setup, directory, support.paths.leasedog }).status)
  end)

  it("run a cron job on one host, and keep the others quiet", function()
    local text, env = recipe "crontab"
    local command = text:match "%*  reports  ([^\n]+)"
    for _, output in ipairs { "reported\n", "" } do
      local result = support.run({ "/bin/sh", "-c", command }, { env = env })
      assert.same({ 0, output, "" }, { result.status, result.stdout, result.stderr })
    end
  end)

  it("pass a service to the next host when it is stopped", function()
    local text, env = recipe "ini"
    local argv = { "/bin/sh", "-c", "exec " .. text:match "ExecStart=([^\n]+)" }
    local first = support.spawn(argv, { env = env })
    first:expect "scheduling"
    local second = support.spawn(argv, { env = env })
    cli.await_waiter(redis, "scheduler")
    assert.equal("", second:stdout())
    first:signal "TERM"
    assert.equal(tonumber(text:match "SuccessExitStatus=(%d+)"), first:wait().status)
    second:expect "scheduling"
    second:signal "TERM"
    second:wait()
  end)
end)
