local operator = require "support.operator"
local support = require "support"
local terminal = require "support.terminal"

describe("the console, on a terminal", function()
  local redis, engine

  local function open(options)
    local console =
      terminal.open({ support.paths.leasedog, "console", "--url", redis.url }, options)
    console:expect "leasedog>$"
    return console
  end

  local function hold_door(console)
    console:enter "acquire door"
    console:expect "acquired door.*leasedog>$"
    support.wait_until(function()
      return #redis:channels() > 0
    end, "the console's channel")
  end

  before_each(function()
    redis = support.start_redis()
    engine = operator.connect(redis)
  end)

  it("shows an event above a half-typed line, and keeps the cursor", function()
    local console = open()
    hold_door(console)
    console:type 'print("锁" .. 13)'
    console:press("Left", "Left")
    console:expect "13%)$"
    assert(engine:force_release("door"))
    console:expect '\n%d%d:%d%d:%d%d lost door %(forced%)[^\n]*\nleasedog> print%("锁" %.%. 13%)$'
    console:type "2\r"
    console:expect "\n锁123\nleasedog>$"
  end)

  it("redraws a wrapped line after a resize and an event", function()
    local console = open { columns = 60 }
    hold_door(console)
    console:type("#'" .. ("x"):rep(70))
    console:expect "\nx+$"
    console:resize(30, 40)
    console:expect(
      "\nleasedog> #'" .. ("x"):rep(18) .. "\n" .. ("x"):rep(30) .. "\n" .. ("x"):rep(22) .. "$"
    )
    assert(engine:force_release("door"))
    console:expect "lost door.*\nleasedog> #'x+\nx+\nx+$"
    assert.equal(70, select(2, console:screen():match("acquired.*"):gsub("x", "")))
    console:type "'\r"
    console:expect "\n70\nleasedog>$"
  end)

  it("shows events during a history search", function()
    local console = open()
    hold_door(console)
    console:press "C-r"
    console:type "acq"
    console:expect "bck"
    assert(engine:force_release("door"))
    console:expect "lost door"
  end)

  it("counts a flood of events rather than printing it", function()
    local console = open { rows = 200 }
    console:enter "for n = 1, 500 do engine:acquire('n' .. n, { lease = 300 }) end"
    support.wait_until(function()
      local screen = console:screen()
      local _, count = screen:gsub("lost n%d+", "")
      for hidden in screen:gmatch "lost and (%d+) more" do
        count = count + hidden
      end
      return count == 500
    end, "every loss to be accounted for")
  end)

  it("completes commands, options, Lua and lock names, quoting where needed", function()
    for _, name in ipairs { "player:1", "player:2", "odd name\27[2J" } do
      assert(engine:acquire(name))
    end
    local console = open()
    console:type "statu\tpl\t"
    console:expect "leasedog> status player:$"
    console:press "Tab"
    console:expect "\nplayer:1  player:2\nleasedog> status player:$"
    console:press "C-u"
    console:type "status od\t--j\t"
    console:expect 'leasedog> status "odd name\\x1b%[2J" %-%-json$'
    console:press "Enter"
    console:expect '"state":"held"'
    console:type "engine:with_\t"
    console:expect "leasedog> engine:with_lock$"
  end)

  it(
    "returns to the prompt on Ctrl-C, from a line, a wait or any loop, and keeps its locks",
    function()
      local rivals = assert(engine:acquire("taken"))
      local console = open()
      hold_door(console)
      console:type "quit"
      console:expect "quit$"
      console:press "C-c"
      console:expect "quit^C\nleasedog>$"
      console:enter "acquire taken"
      console:expect "waiting: held by [^\n]*$"
      console:press "C-c"
      console:expect "cancelled: interrupted\nleasedog>$"
      rivals:release()
      local loops = {
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "engine:with_lock('inner', function() while true do end end)",
        "engine:sleep('1h')",
      }
      for index, loop in ipairs(loops) do
        console:enter(("print('go', %d) %s"):format(index, loop))
        console:expect("\ngo%s+" .. index .. "$")
        console:press "C-c"
        console:expect "cancelled: interrupted\nleasedog>$"
      end
      support.wait_until(function()
        return table.concat(redis:lock_keys(), " ") == "door"
      end, "only door to be held")
    end
  )

  it("continues unfinished Lua, and runs tasks while it waits for a key", function()
    local console = open()
    console:enter "engine:spawn(function()"
    console:expect "%.%.%.>$"
    console:enter "engine:sleep(100) io.write('from a task') end)"
    console:expect "\nfrom a task\nleasedog>$"
  end)

  it("releases on Ctrl-D, restores the terminal, and remembers all but passwords", function()
    local history = support.temp_dir() .. "/history"
    local console = open { env = { LEASEDOG_HISTORY = history } }
    hold_door(console)
    console:enter 'url = "redis://me:secret@host"'
    console:expect 'host"\nleasedog>$'
    console:press "C-d"
    console:expect "releasing door\n%[exit 0%]\n%[modes restored%]"
    assert.equal(0, redis:call("EXISTS", "door"))
    assert.not_matches("secret", support.read_file(history))
    local again = open { env = { LEASEDOG_HISTORY = history } }
    again:press "Up"
    again:expect "leasedog> acquire door$"
  end)

  it("names its server, and not the password", function()
    redis:call("CONFIG", "SET", "requirepass", "hunter2")
    local url = redis.url:gsub("//", "//:hunter2@")
    local console = terminal.open { support.paths.leasedog, "console", "--url", url }
    console:expect("^leasedog [%d.]+, connected to Redis at 127.0.0.1:" .. redis.port)
    assert.not_matches("hunter2", console:screen())
  end)

  it("releases when its terminal goes away", function()
    local console = open()
    hold_door(console)
    console:hang_up()
    support.wait_until(function()
      return redis:call("EXISTS", "door") == 0
    end, "the release")
  end)

  it("uses colour, unless NO_COLOR is set", function()
    for no_color, has_colour in pairs { [""] = true, ["1"] = false } do
      local console = open { env = { NO_COLOR = no_color } }
      console:enter "status door"
      console:expect "door: free"
      assert.equal(has_colour, console:screen(true):find "\27%[32m" ~= nil)
    end
  end)

  for kind, is_bracketed in pairs { marked = true, unmarked = false } do
    it("leaves " .. kind .. " pasted text as it is", function()
      local console, path = open(), support.temp_file("pasted", "")
      local text = "\teng\tine\t\n\t\tacq\t锁 é\194\160\233!\n"
        .. ("long\t"):rep(1500)
        .. (is_bracketed and "\n\1\2\27[A\127\n" or "\n")
      local lua = "text = [[%s]]\nfile = io.open(%q, 'w')\nfile:write(text)\nfile:close()\n"
      console:paste(lua:format(text, path) .. "print('do'\t.. 'ne')\n", is_bracketed)
      console:expect "\ndone\n"
      assert.equal(text, support.read_file(path))
      console:paste("#'eng\t'\n", is_bracketed)
      console:expect "\n4\nleasedog>$"
      console:type "acqu\t"
      console:expect "leasedog> acquire$"
    end)

    it("does not run the " .. kind .. " pasted lines that follow a refusal", function()
      assert(engine:acquire "door")
      local console = open()
      console:paste("try door\nprint('next' .. ' step')\n", is_bracketed)
      console:expect "busy.*have not been run.\nleasedog>$"
      console:enter "print('ty' .. 'ped')"
      console:expect "\ntyped\n"
      assert.not_matches("next step", console:screen())
    end)
  end
end)
