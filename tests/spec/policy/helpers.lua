-- What the policy specs share.
local assert = require "luassert"
local cjson = require "cjson"
local support = require "support"

local helpers = {}

function helpers.file(source)
  return support.temp_file("p.lua", source)
end

function helpers.lines(text)
  local lines = {}
  for line in text:gmatch "([^\n]*)\n" do
    lines[#lines + 1] = line
  end
  return lines
end

function helpers.assert_contains(text, ...)
  for _, part in ipairs { ... } do
    assert.is_truthy(text:find(part, 1, true), ("expected %q in %q"):format(part, text))
  end
end

-- `leasedog policy ARGUMENT...`
function helpers.run(...)
  return support.run { support.paths.leasedog, "policy", ... }
end

function helpers.run_json(...)
  local result = helpers.run("--json", ...)
  assert.equal(0, result.status, result.stderr)
  return cjson.decode(result.stdout)
end

-- Gives policy_probe's commands, each a list of words, to a policy. Returns its answers (numbers
-- where they are numbers) and its notices.
function helpers.probe(source, commands)
  local input = {}
  for index, words in ipairs(commands) do
    input[index] = table.concat(words, "\t") .. "\n"
  end
  local argv = { support.paths.program "policy_probe", source and helpers.file(source) }
  local result = support.run(argv, { stdin = table.concat(input) })
  assert.equal(0, result.status, result.stderr)
  local answers = helpers.lines(result.stdout)
  assert.equal(#commands, #answers)
  for index, answer in ipairs(answers) do
    answers[index] = tonumber(answer) or answer
  end
  return answers, helpers.lines(result.stderr)
end

-- An engine that is closed when the test ends, and a function that waits for its next notice of a
-- type and returns the message. Its log, by type, is the third result.
function helpers.connect(redis, options)
  local log, taken = {}, {}
  options.url = redis.url
  function options.log(notice, message)
    log[notice] = log[notice] or {}
    table.insert(log[notice], message)
  end
  local engine = assert(require("leasedog").connect(options))
  support.defer(function()
    engine:close()
  end)
  local function next_notice(notice)
    taken[notice] = (taken[notice] or 0) + 1
    return support.wait_until(function()
      engine:dispatch()
      return log[notice] and log[notice][taken[notice]]
    end, notice)
  end
  return engine, next_notice, log
end

function helpers.setting(engine, field)
  return cjson.decode(engine:describe_policy "json").settings[field]
end

return helpers
