local engines = require "support.engines"
local support = require "support"

describe("docs/kinds.md", function()
  it("has examples that run", function()
    local engine, count = engines.connect(support.start_redis { unix = true }), 0
    local scope = setmetatable({ engine = engine, print = type }, { __index = _G })
    local page = support.read_file(support.paths.root .. "/docs/kinds.md")
    for code in page:gmatch "```lua\n(.-)```" do
      assert(load(code, code, "t", scope))()
      count = count + 1
    end
    assert.is_true(count > 0)
  end)
end)
