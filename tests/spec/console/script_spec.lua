local operator = require "support.operator"
local support = require "support"

describe("the console, with piped input", function()
  local redis

  local function run(lines, ...)
    return operator.script(redis, lines, ...)
  end

  before_each(function()
    redis = support.start_redis { expect_clean = true }
  end)

  it("labels a lock, writes under it, and moves it to another console", function()
    local result = run [[
acquire door
label door "almost done"
status door
eval door "return { redis.call('PSETEX', KEYS[1], 1, 1), ARGV[1] }" 1 score ten
detach door
status door
]]
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches('holder .* "almost done"\n.*"OK",%s+"ten"', result.stdout)
    assert.matches("door: detached .* ends in ", result.stdout)
    local adopt = result.stdout:match "with: (adopt %S+\n)"
    assert.matches("^adopted door, token %d+, 30.0s lease", run(adopt).stdout)
    result = run(adopt)
    assert.equal(75, result.status)
    assert.matches("the ticket has been used", result.stderr)
  end)

  it("runs commands and Lua, without prompts or colours, and releases at the end", function()
    local result = run [[
acquire door --label "by hand"
other = engine:acquire("from lua")
held
release door
for n = 1, 2 do
  print(n)
end
]]
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("^acquired door, token %d+, 30.0s lease", result.stdout)
    assert.matches('\ndoor +exclusive +held .*\n"from lua" +exclusive +held', result.stdout)
    assert.matches("\nreleased door\n1\n2\n$", result.stdout)
    assert.not_matches("\27", result.stdout)
  end)

  it("exits with the status of the first line that failed, and names the line", function()
    local result = run("acquire door\ntry door\nerror('boom')\nprint('after')\n", "--keep-going")
    assert.equal(1, result.status)
    assert.matches(
      "^line 2: busy: door is held by .*\nline 3: error: console:1: boom\n$",
      result.stderr
    )
    assert.matches("after", result.stdout)
    assert.equal(64, run("acquire door --lease 1ms\nquit").status)
    assert.equal(78, run("policy set lease soon").status)
    assert.equal(1, run('acquire a\nengine:try("a")').status)
    assert.equal(1, run("for n = 1, 2 do").status)
    assert.equal(1, run("engine:spawn(error)\nengine:run()").status)
  end)

  it("goes on after a failure that costs no lock", function()
    local result = run "release door\nerror('boom')\nprint('after')\n"
    assert.same({ 1, "after\n" }, { result.status, result.stdout })
  end)

  it("says how it reads a bare lease, and how to write the other unit", function()
    local result = run "try door --lease 300\npolicy set lease 300\ntry window --lease 300s"
    assert.matches("acquired door, token %d+, 5m00s lease", result.stdout)
    assert.matches(
      "^note: [^\n]*as seconds[^\n]*300ms[^\n]*\nnote: [^\n]*as milliseconds[^\n]*300s[^\n]*\n$",
      result.stderr
    )
  end)

  it("refuses endless Lua, and runs none of it", function()
    local result = run("acquire door\ndo\n" .. ("print('inside')\n"):rep(5000))
    assert.equal(64, result.status)
    assert.matches("^line 1001: invalid: .*dofile", result.stderr)
    assert.not_matches("inside", result.stdout)
  end)

  it("stops at a failure when asked", function()
    local result = run("release door\nprint('after')\n", "-e")
    assert.same({ 1, "" }, { result.status, result.stdout })
  end)

  it("reads a script saved on Windows, with comments and no last newline", function()
    local result =
      run "\239\187\191#!/usr/bin/env leasedog\r\n# note\r\n-- note\r\n\r\nTRY 门\r\nrelease 门"
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("released 门\n$", result.stdout)
  end)

  it("keeps locals, tells Lua from commands, and prints tables readably", function()
    local result = run [[
local list = { 3, b = { true }, a = "x\n" }
list.self = list
(list)
status = 2^53
(status), _
{ 1,
  2 }
]]
    assert.equal(
      '{ 3, a = "x\\x0a", b = { true }, self = <cycle> }\n'
        .. '9007199254740992  { 3, a = "x\\x0a", b = { true }, self = <cycle> }\n{ 1, 2 }\n',
      result.stdout
    )
  end)

  it("takes commands and options as the shell does", function()
    local lines = [[
acquire gpu --permits 2
leasedog status gpu
acquire door
unlock --force door
acquire window
leasedog unlock window --force
]]
    local result = run(lines, "--keep-going")
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("kind +permit.*took door from .*took window from ", result.stdout)
    redis:call("DEL", "gpu")
  end)

  it("shows several names differently from one with a space", function()
    local result = run 'try my door\ntry "my door"'
    assert.matches('^acquired my %+ door,.*acquired "my door",', result.stdout)
  end)

  it("explains mistakes", function()
    local explanations = {
      ["aquire door"] = "did you mean `acquire`",
      ["frobnicate door"] = "`help` lists them",
      ["unlock door"] = "`release NAME`",
      ["status"] = "NAME is missing",
      ["status my door"] = "quote a name",
      ['status "door'] = "quote is not closed",
      ["acquire door --wiat 5s"] = 'unknown option "--wiat"',
      ["acquire door -w 5"] = 'unknown option "-w"',
      ["acquire door --wait"] = "--wait needs a value",
      ["acquire door wait=soon"] = "--wait: ",
      ["policy frob"] = "help policy",
      ["restart"] = "--scratch",
    }
    for line, explanation in pairs(explanations) do
      local result = run(line)
      assert.matches(explanation, result.stderr, 1, true)
      assert.same({ line, 64 }, { line, result.status })
    end
  end)

  it("changes the policy, and keeps the old one after a mistake", function()
    local path = support.temp_file("my policy.lua", 'return { lease = "7s" }')
    local result = run(([[
policy load "%s"
try a
policy set lease 2 min
policy set renew_ratio 5
try b
policy reload
policy show
]]):format(path))
    assert.matches(
      "acquired a, token %d+, 7.0s lease.*acquired b, token %d+, 2m00s lease",
      result.stdout
    )
    assert.matches("\n +lease +7s", result.stdout)
    assert.matches("^line 4: bad_policy: [^\n]*renew_ratio", result.stderr)
  end)

  it("renews while a line of Lua is busy", function()
    local result = run [[
policy set lease 1s
lock = engine:acquire("door")
stop = leasedog.now_ms() + 2200; while leasedog.now_ms() < stop do end
assert(lock:is_held())
]]
    assert.same({ 0, "" }, { result.status, result.stderr })
  end)

  it("releases on os.exit, and on a signal in a loop", function()
    assert.equal(3, run("acquire door\nos.exit(3)").status)
    assert.equal(0, redis:call("EXISTS", "door"))
    for signal, status in pairs { TERM = 143, HUP = 129, INT = 130 } do
      local argv = { support.paths.leasedog, "console", "--url", redis.url }
      local console = support.spawn(argv, { stdin = "try door\nwhile true do end\nprint('after')" })
      console:expect "acquired"
      console:signal(signal)
      assert.equal(status, console:wait().status)
      assert.not_matches("after", console:stdout())
      assert.equal(0, redis:call("EXISTS", "door"))
    end
  end)

  it("reports a watched name while it waits for more input", function()
    local argv = { support.paths.leasedog, "console", "--url", redis.url }
    local console = support.spawn(argv, { stdin = true })
    console:write "watch door\n"
    console:expect "watching door, which is free"
    local lock = assert(operator.connect(redis):acquire("door"))
    console:expect("watch door is held by [^\n]* token " .. lock:token())
    lock:release()
    console:expect "watch door is free"
    console:close_stdin()
    console:succeed()
  end)

  it("has help for every command, whose examples are well formed", function()
    local overview = support.run(
      { support.paths.leasedog, "console", "--scratch" },
      { stdin = "help" }
    )
    local count = 0
    for command in overview.stdout:gmatch "\n?  (%l+)[^\n]*" do
      assert.matches("^" .. command, run("help " .. command).stdout)
      count = count + 1
    end
    assert.is_true(count > 20)
    local examples = run("help policy\nhelp try\nhelp status\nhelp stats").stdout
    assert(operator.connect(redis, { policy = "fleet" }):acquire "canary"):release { wait = true }
    for example in examples:gmatch "\n    (%l[^\n]*)" do
      assert.same({ example, true }, { example, run(example).status ~= 64 })
    end
    -- The examples push a policy, which is meant to stay.
    redis:call("DEL", unpack(redis:call("KEYS", "pushed_policy:*")))
  end)
end)
