local operator = require "support.operator"
local support = require "support"
local terminal = require "support.terminal"
local uv = require "luv"

local ROOT, PROGRAM = support.paths.root, support.paths.leasedog

describe("bash completion", function()
  local redis, shell

  local function expect_completion(typed, completed)
    shell:press "C-u"
    shell:type(typed)
    shell:expect("> " .. completed:gsub("%p", "%%%0") .. "$")
  end

  before_each(function()
    redis = support.start_redis()
    local startup = ("PS1='> '; cd; . '%s/scripts/completion/leasedog.bash'"):format(ROOT)
    shell = terminal.open({ "bash", "--rcfile", support.temp_file("bashrc", startup) }, {
      columns = 200,
      env = { PATH = support.paths.build .. ":" .. os.getenv "PATH", LEASEDOG_URL = redis.url },
    })
    shell:expect ">$"
  end)

  it("knows commands, options and their values", function()
    expect_completion("leasedog doc\t--js\t", "leasedog doctor --json")
    expect_completion("leasedog run -w 5 --kin\tfe\t", "leasedog run -w 5 --kind fenced")
    expect_completion("leasedog policy si\tga\t", "leasedog policy simulate game")
    expect_completion("leasedog bench pi\t", "leasedog bench pipelined")
  end)

  it("completes lock names as text, whatever is in them", function()
    local engine = operator.connect(redis)
    for _, name in ipairs { "job:eu:1", "x $(touch made)", "e\27[2J", "app:door" } do
      assert(engine:acquire(name))
    end
    expect_completion("leasedog status job:e\t", "leasedog status job:eu:1")
    expect_completion("leasedog unlock -f x\t", "leasedog unlock -f x\\ \\$\\(touch\\ made\\)")
    expect_completion("leasedog run -w 5 e\t", "leasedog run -w 5 $'e\\E[2J'")
    expect_completion("leasedog --prefix app: status d\t", "leasedog --prefix app: status door")
    assert.is_nil(uv.fs_stat(shell.home .. "/made"))
  end)
end)

describe("the man page", function()
  it("has every command, and the options of all but bench", function()
    local page = support.read_file(ROOT .. "/docs/leasedog.1"):gsub("\\%-", "-")
    local count = 0
    for command in support.run({ PROGRAM, "--help" }).stdout:gmatch "\n  (%l+) " do
      assert.matches("\n.SS " .. command .. "\n", page, 1, true)
      local help = command == "bench" and "" or support.run({ PROGRAM, command, "--help" }).stdout
      for option in help:gmatch "\n  ....(%-%-[%l-]+)" do
        assert(page:find(option, 1, true), option .. " is not in docs/leasedog.1")
        count = count + 1
      end
    end
    assert.is_true(count > 30)
  end)
end)
