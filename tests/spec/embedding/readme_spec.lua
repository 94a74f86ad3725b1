local shell = require "support.shell"
local support = require "support"

describe("the README's snippets", function()
  local readme = support.read_file(support.paths.root .. "/README.md")
  local env

  before_each(function()
    env = {
      LEASEDOG_URL = support.start_redis({ expect_clean = true }).url,
      PATH = support.paths.build .. ":" .. os.getenv "PATH",
      LD_LIBRARY_PATH = support.paths.build,
    }
  end)

  local function snippet(language, start)
    return (assert(readme:match("```" .. language .. "\n(" .. start .. ".-)```")))
  end

  it("take a lock from the shell", function()
    assert.matches("only one host", shell(snippet("sh", "leasedog run"), { env = env }))
  end)

  it("take a lock from Lua", function()
    local output = support.spawn_lua(snippet("lua", "local leasedog"), { env = env }):succeed()
    assert.matches("^saving under token %d+\n$", output)
  end)

  it("take a lock from C", function()
    local compile = "cc -Wall -Werror %s %q -I%q -L%q -lleasedog && ./a.out"
    local script = compile:format(
      support.is_sanitized and "-fsanitize=address,undefined" or "",
      support.temp_file("app.c", snippet("c", "")),
      support.paths.root .. "/core/include",
      support.paths.build
    )
    assert.matches("^token %d+\n$", shell(script, { env = env, cwd = support.temp_dir() }))
  end)

  it("lead to a valid sample policy", function()
    local page = support.read_file(support.paths.root .. "/docs/policies.md")
    local policy = support.temp_file("policy.lua", (assert(page:match "```lua\n(.-)```")))
    local settings = support.spawn({ support.paths.leasedog, "policy", "check", policy }):succeed()
    assert.matches("player:*", settings, 1, true)
  end)
end)
