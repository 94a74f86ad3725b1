local support = require "support"

describe("the spec runner", function()
  -- Returns its status and last line.
  local function run(source)
    local runner = support.paths.root .. "/tests/support/run_specs.lua"
    local spec = support.temp_file("a_spec.lua", source)
    local result = support.run { support.paths.luajit, runner, 1, "", spec }
    return { result.status, result.stdout:match "([^\n]*)\n$" }
  end

  it("closes with the counts", function()
    assert.same({ 0, "1 passed, 0 failed" }, run "it('a', function() end)")
    assert.same({ 1, "1 passed, 1 failed" }, run "it('a', function() end) it('b', error)")
  end)

  it("fails a test once for its clean-up", function()
    local test = "it('a', function() require('support').defer(error) %s end)"
    assert.same({ 1, "0 passed, 1 failed" }, run(test:format ""))
    assert.same({ 1, "0 passed, 1 failed" }, run(test:format "error()"))
  end)

  it("fails on no tests, on a file that does not load, and on a failing setup", function()
    assert.same({ 1, "0 passed, 0 failed" }, run "")
    assert.same({ 1, "0 passed, 1 failed" }, run "it(")
    assert.same({ 1, "0 passed, 1 failed" }, run "setup(error) it('a', function() end)")
  end)

  it("fails a file that dies, and stops what it had started", function()
    local pid_path = support.temp_dir() .. "/pid"
    local result = run(([[
      local support = require "support"
      support.write_file(%q, support.spawn({ "sleep", 60 }).pid)
      require("luv").kill(require("luv").os_getpid(), "sigkill")
    ]]):format(pid_path))
    assert.same({ 1, "0 passed, 1 failed" }, result)
    support.wait_until(function()
      return not support.is_alive(assert(support.read_file(pid_path)))
    end, "the orphan to end")
  end)
end)
