local operator = require "support.operator"
local support = require "support"
local terminal = require "support.terminal"

describe("top", function()
  local redis, engine

  before_each(function()
    redis = support.start_redis()
    engine = operator.connect(redis)
    assert(engine:acquire("a quiet\27[2J"))
    assert(engine:acquire("busy", { label = "锁锁锁" }))
    operator.connect(redis):acquire_async("busy", function() end)
    support.wait_until(function()
      return engine:inspect("busy").waiting == 1
    end, "the waiter")
  end)

  it("follows locks as they come and run down, at any size", function()
    local top = terminal.open { support.paths.leasedog, "top", "--url", redis.url }
    top:expect '^2 locks, 1 waiting.*\nbusy +█.*\n"a quiet\\x1b%[2J".*MOST CONTENDED[^\n]*\nbusy +1'
    assert(engine:acquire("short", { lease = "3s" }))
    top:expect "\nshort +█[^\n]*░"
    top:press "s"
    top:expect 'by age.*HOLDER\n"a quiet'
    top:resize(40, 5)
    top:expect "^%d locks[^\n]*\n\nNAME[^\n]*\n[^\n]*\n[^\n]*$"
    top:press "q"
    top:expect "^%[exit 0%]\n%[modes restored%]$"
  end)

  it("says when it is out of date, and carries on", function()
    local policy = support.temp_file("quick.lua", 'return { command_timeout = "300ms" }')
    local top =
      terminal.open { support.paths.leasedog, "top", "--url", redis.url, "--policy", policy }
    top:expect "^2 locks"
    redis:pause()
    top:expect "not up to date"
    redis:resume()
    top:expect "^2 locks[^\n]*\n\nNAME"
    top:press "C-c"
    top:expect "^%[exit 0%]\n%[modes restored%]$"
  end)

  it("in the console, keeps events for when it is left", function()
    local console = terminal.open { support.paths.leasedog, "console", "--url", redis.url }
    console:enter "acquire mine --lease 1"
    console:expect "acquired mine"
    console:enter "top m*"
    console:expect "^0 locks matching m%*"
    console:press "q"
    console:expect "acquired mine.*lost mine %(expired%)[^\n]*\n.*leasedog>$"
  end)

  it("prints one screen into a pipe", function()
    local printed = operator.run(redis, "top").stdout
    assert.matches("^2 locks.*MOST CONTENDED", printed)
    assert.not_matches("\27", printed)
    assert.same({ { name = "busy", waiting = 1 } }, operator.json(redis, "top").contended)
  end)
end)
