local cli = require "support.cli"
local operator = require "support.operator"
local support = require "support"

describe("a console script and its locks", function()
  local redis, rival

  -- A shell with a grandchild in a session of its own. Neither ends by itself.
  local FAMILY = [[os.execute('setsid sleep 60 & echo "pids $$ $!"; wait; echo next step')]]

  local function start(lines, server, ...)
    local argv = { support.paths.leasedog, "console", "--url", (server or redis).url, ... }
    return support.spawn(argv, { stdin = lines, group = true })
  end

  local function await_family(console)
    local pids = { console:expect "pids (%d+) (%d+)\n" }
    support.defer(function()
      for _, pid in ipairs(pids) do
        if support.is_alive(pid) then
          require("luv").kill(tonumber(pid), "sigkill")
        end
      end
    end)
    return tonumber(pids[1]), tonumber(pids[2])
  end

  local function assert_stopped(console, status)
    local result = console:wait()
    assert.equal(status, result.status, result.stderr)
    assert.not_matches("next step", result.stdout)
    return result
  end

  before_each(function()
    redis = support.start_redis()
    rival = operator.connect(redis)
  end)

  it("stops when it is refused a lock, however it asked", function()
    assert(rival:acquire "door")
    local statuses = {
      ["acquire door --wait 10ms"] = 1,
      ["try door"] = 1,
      ["leasedog ACQUIRE door --wiat 1s"] = 64,
      ["aquire door"] = 64,
      ["aquire door --wait=1s"] = 1,
      ['engine:try("door")'] = 1,
      ['lock = assert(engine:try("door"))'] = 1,
      ['lock = engine:try("door")'] = 1,
      ['local lock, why = engine:acquire("door", { wait = 10 }) -- the lock\n\n-- lock'] = 1,
      ['lock = engine:try("door")\nlock:token()'] = 1,
      ['engine:acquire("door", { wiat = 1 })'] = 1,
      ['function take() assert(engine:try("door")) end\ntake()'] = 1,
    }
    for lines, status in pairs(statuses) do
      local result = operator.script(redis, lines .. "\nprint('next step')\n")
      assert.same({ lines, status, nil }, { lines, result.status, result.stdout:match "next step" })
    end
  end)

  it("goes on after a refusal that it looks at, or when told to", function()
    assert(rival:acquire "door")
    for _, lines in ipairs {
      'lock = engine:try("door")\nif not lock then print("busy") end',
      'lock = engine:try("door"); if not lock then print("busy") end',
      'if not engine:try("door") then print("busy") end',
    } do
      local result = operator.script(redis, lines .. "\nprint('next step')")
      assert.same({ 0, "busy\nnext step\n" }, { result.status, result.stdout })
    end
    local result = operator.script(redis, "try door\nprint('next step')", "--keep-going")
    assert.same({ 1, "next step\n" }, { result.status, result.stdout })
  end)

  for step, lua in pairs {
    ["a sleep"] = "sleep 60",
    ["a wait"] = "acquire window",
    ["a loop"] = "while true do end",
    ["a loop that swallows errors"] = "while true do pcall(function() while true do end end) end",
    ["a task"] = "engine:spawn(function() engine:sleep(6e4); print('next step') end) engine:run()",
    ["a shell command"] = "os.execute('echo begun >&2; sleep 60'); print('next step')",
    ["a pipe"] = "io.popen('echo begun >&2; sleep 60'):read('*a'); print('next step')",
  } do
    it("stops with 75 when its lock is forced during " .. step, function()
      assert(rival:acquire "window")
      local console = start("acquire door\n" .. lua .. "\nprint('next step')\n")
      console:expect "acquired"
      if lua:find "begun" then
        console:expect("begun", "stderr")
      end
      assert(rival:force_release "door")
      assert.matches("lost: door %(forced%)", assert_stopped(console, 75).stderr)
    end)
  end

  it("stops when a lock of an engine that it opened is lost, but not if it closes one", function()
    local console = start(([[
leasedog.connect(%q):close()
lock = leasedog.connect(%q):acquire("door"); print("acquired")
os.execute("sleep 60")
print("next step")]]):format(redis.url, redis.url))
    console:expect "acquired"
    assert(rival:force_release "door")
    assert_stopped(console, 75)
  end)

  it("stops while it waits for more input", function()
    local console = start(true)
    console:write "lock = engine:acquire('door'); print('acquired')\n"
    console:expect "acquired"
    assert(rival:force_release "door")
    assert_stopped(console, 75)
  end)

  it("notices a deleted key at the next shell command, and at its end", function()
    local delete = ("io.popen('redis-cli -u %s del door'):read('*a')\n"):format(redis.url)
    assert_stopped(start("acquire door\n" .. delete .. "os.execute('echo next step')"), 75)
    assert_stopped(start("acquire door\n" .. delete), 75)
    assert_stopped(start("acquire door\n" .. delete .. "os.exit(0)"), 75)
  end)

  it("ends every process of a shell command, even one that ignores TERM", function()
    local stubborn = FAMILY:gsub("setsid", [[trap "" TERM; %0]])
    local console = start("policy set lease 2s\nacquire door\n" .. stubborn)
    local shell, grandchild = await_family(console)
    assert(rival:force_release "door")
    assert_stopped(console, 75)
    assert.is_false(support.is_alive(shell) or support.is_alive(grandchild))
  end)

  for fault, cause in pairs {
    ["its link is cut"] = function(_, proxy)
      proxy:black_hole()
    end,
    ["it is frozen"] = function(console)
      console:signal "STOP"
    end,
    ["it is killed"] = function(console)
      console:signal "KILL"
    end,
  } do
    it("has no process left when a rival gets the lock, after " .. fault, function()
      local proxy = support.start_proxy(redis)
      local console = start("policy set lease 2s\nacquire door\n" .. FAMILY, proxy)
      local shell, grandchild = await_family(console)
      cause(console, proxy)
      assert(rival:acquire("door", { wait = "10s" }))
      assert.is_false(support.is_alive(shell) or support.is_alive(grandchild))
      console:signal "CONT"
      assert_stopped(console, fault == "it is killed" and 137 or 75)
    end)
  end

  it("leaves a shell command's status, quotes and output as they are", function()
    local lines = [[
print(os.execute("exit 3"), os.execute("kill -TERM $$"), os.execute("echo \"it's\" '$0'"))
print(io.popen("echo piped; exit 1"):read("*a"))
io.popen("cat", "w"):write("written")
]]
    local unlocked = operator.script(redis, lines, "--keep-going")
    local locked = operator.script(redis, "lock = engine:try('door')\n" .. lines)
    assert.matches("it's %$0\n768\t15\t0\npiped", locked.stdout)
    assert.same({ 0, "" }, { locked.status, locked.stderr })
    assert.equal(#unlocked.stdout, #locked.stdout)
  end)

  it("keeps its locks for what it left running, unless daemons are allowed", function()
    local lines = [[acquire door
os.execute('sleep 60 >/dev/null 2>&1 & echo "pids $! $!"')]]
    local console = start(lines)
    local job = await_family(console)
    support.wait_until(function()
      return console:stderr():find "%-%-allow%-daemons"
    end, "the console to say what it waits for")
    assert.equal("held", rival:inspect("door").state)
    require("luv").kill(job, "sigterm")
    console:succeed()

    console = start(lines, redis, "--allow-daemons")
    job = await_family(console)
    console:succeed()
    assert.is_true(support.is_alive(job))
  end)

  it("ends what it left running when it is told to end", function()
    local console = start [[acquire door
os.execute('sleep 60 & echo "pids $! $!"')
sleep 60]]
    local job = await_family(console)
    console:signal "TERM"
    assert_stopped(console, 143)
    cli.await_death(job)
  end)

  it("does not wake a task after releasing the task's lock", function()
    assert_stopped(
      start [[
engine:spawn(function() lock = engine:acquire("door"); engine:sleep("1m"); print("next step") end)
while not lock do engine:sleep(1) end
]],
      0
    )
  end)

  it("goes on after a loss when told to", function()
    local lines = "try door --lease 100ms\nsleep 200ms\nprint('next step')"
    assert_stopped(start(lines), 75)
    assert.matches("lost door.*next step", operator.script(redis, lines, "-k").stdout)
  end)
end)
