local helpers = require "spec.policy.helpers"
local support = require "support"

local function refusal_of(path)
  local result = helpers.run("check", path)
  assert.equal(78, result.status, result.stdout .. result.stderr)
  assert.equal("", result.stdout)
  assert.equal(1, #helpers.lines(result.stderr))
  return result.stderr
end

-- The field goes on line 3.
local function with_field(text)
  return "-- lease = 5 in a comment\nreturn {\n  " .. text .. ",\n}\n"
end

local function refuses(what, source, ...)
  local parts = { ... }
  it("explains " .. what, function()
    helpers.assert_contains(refusal_of(helpers.file(source)), unpack(parts))
  end)
end

local function refuses_field(text, ...)
  refuses(text, with_field(text), "p.lua:3: ", ...)
end

describe("loading a policy", function()
  describe("with a bad value", function()
    refuses_field("lease = 30", "lease = 30:", 'did you mean "30s"?', "from 100ms to 30d")
    refuses_field('lease = "30"', 'did you mean "30s"?')
    refuses_field("lease = 0", "lease = 0:", "from 100ms to 30d")
    refuses_field("lease = -1", "lease = -1:", "from 100ms to 30d")
    refuses_field("lease = 0 / 0", "lease = NaN:")
    refuses_field("lease = 2 ^ 63", "from 100ms to 30d")
    refuses_field("lease = math.huge", "lease = inf:")
    refuses_field('lease = "31d"', "from 100ms to 30d")
    refuses_field('lease = "30x"', 'lease = "30x":', "the units are ms, s, m, h and d")
    refuses_field('lease = "1,5s"', "comma")
    refuses_field("lease = false", "lease = false:")
    refuses_field("lease = {}", "lease = a table:")
    refuses_field("lease = 30000LL", "lease = a cdata:")
    refuses_field("command_timeout = 3", 'did you mean "3s"?')
    refuses_field("max_hold = 60", 'did you mean "60s"?', "false for no limit")
    refuses_field("stall_limit = 0", "false for no limit")
    refuses_field("retry_interval = 0", "from 1ms")
    refuses_field("renew_ratio = 1", "leaves no time to renew")
    refuses_field("renew_ratio = 3", "did you mean 1/3?")
    refuses_field("renew_ratio = 33", "did you mean 0.33?")
    refuses_field("renew_ratio = 0", "from 0.001 to 0.9")
    refuses_field('renew_ratio = "1/3"', "without quotes")
    refuses_field("renew_ratio = 0.9, lease = 100", "lease of 100ms", "no time to renew", "0.77")
    refuses_field("renew_ratio = 0.001, lease = 100", "no time between renewals")
    refuses_field(
      'renew_ratio = 0.9, rules = { { match = "a*", lease = 100 } }',
      'renew_ratio of rule "a*"'
    )
  end)

  describe("with a bad field", function()
    refuses_field("renew_ration = 0.5", '"renew_ration"', "did you mean renew_ratio?")
    refuses_field("lockWatchdogTimeout = 30000", "use lease")
    refuses_field("lease_ms = 30000", "did you mean lease?")
    refuses_field('["laese"] = 30000', "did you mean lease?")
    refuses_field("colour = 1", "the fields are lease, renew_ratio")
    refuses_field("retryInterval = 5, retry_interval = 6", "set twice")
    refuses_field('match = "a*"', "match belongs in a rule")
    refuses("a repeated field", with_field "lease = 500,\n lease = 600", "p.lua:4:", "line 3")
    refuses("a value without a name", 'return { "30s" }', '"30s" has no field name')
    refuses("a rule outside rules", 'return { { match = "a" } }', "rules = { {")
  end)

  describe("with a bad rule", function()
    refuses_field('rules = { match = "a*", lease = 500 }', "must be a list")
    refuses_field('rules = { ["a*"] = { lease = 500 } }', "must be a list")
    refuses_field('rules = { { match = "a" }, nil, { match = "b" } }', "rule")
    refuses_field('rules = { { match = "a" }, { lease = 500 } }', "rule 2 has no match")
    refuses_field('rules = { "a*" }', "rule 1 is not a table")
    refuses_field('rules = { { match = "" } }', "empty")
    refuses_field('rules = { { match = "a[0-9" } }', "not closed")
    refuses("a glob in GBK", with_field 'rules = { { match = "\205\230*" } }', "not UTF-8")
    refuses_field("rules = { { match = 7 } }", "not a string")
    refuses_field('rules = { { match = "^player:%d+" } }', "Lua pattern", "takes a glob")
    refuses_field('rules = { { match = "a", rules = {} } }', "a rule cannot have rules")
    refuses(
      "a value in the second rule, on its own line",
      [[
      local note = "lease = { [=[" --[=[ lease = 1
      ]=]
      return {
        rules = {
          { match = "a*", lease = "1s" },
          {
            lease = 5,
            match = "b*",
          },
        },
        lease = function() local a, lease = 1, 2 return a + lease end,
      }]],
      'p.lua:7: lease of rule "b*" = 5:'
    )
  end)

  describe("that is not a policy", function()
    refuses("a forgotten return", "local policy = { lease = 500 }\n", "is `return` missing?")
    refuses("bare assignments", 'lease = "30s"\n', "is `return` missing?")
    refuses("a bare table", '{\n lease = "30s"\n}', "p.lua:1:", "is `return` missing?")
    refuses("another result", "return 30000", "returns 30000, not a table")
    refuses("an empty file", "", "empty")
    refuses("half a file", 'return {\n lease = "30s",\n renew', "p.lua:3:", "half written")
    refuses("YAML", "lease: 30s\n", "p.lua:1:", "not JSON or YAML")
    refuses("JSON", '{"lease": "30s"}', "p.lua:1:", "not JSON or YAML")
    refuses_field('lease: "30s"', "not JSON or YAML")
    refuses("bytecode", string.dump(loadstring "return {}"), "never bytecode")
    refuses("an error", "\nerror('no ' .. 1)", "p.lua:2: no 1")
    refuses("an error that is a table", "error({})", "a table value")
    refuses("an endless loop", "\nwhile true do end", "p.lua:2:", "endless loop")
    refuses("a memory bomb", "local s = 'x' while true do s = s .. s end", "out of memory")
    refuses("UTF-16 without a mark", ("return {}"):gsub(".", "%0\0") .. "", "save it as UTF-8")
    refuses_field("lease = 30s", 'needs quotes, as in "30s"')
    refuses_field("lease = thirty", "thirty is not defined")
    refuses_field("lease = “30s”", "curly quotes")
    refuses_field('lease = "30s"，backoff = 5', "full-width comma")
    refuses_field('lease = "30s" backoff = 5', "comma missing")
  end)

  it("takes thousands of rules, unless they must all be tried for each name", function()
    local function with_rules(glob, count)
      local rules = {}
      for index = 1, count do
        rules[index] = ("{ match = %q, lease = 500 }"):format(glob:format(index))
      end
      return helpers.file("return { rules = {" .. table.concat(rules, ",") .. "} }")
    end
    assert.equal(5000, #helpers.run_json("check", with_rules("tenant%d:*", 5000)).rules)
    assert.equal(256, #helpers.run_json("check", with_rules("*:%d", 256)).rules)
    helpers.assert_contains(refusal_of(with_rules("*:%d", 257)), "more than 256 rules")
  end)

  it("shows control bytes escaped", function()
    local message = refusal_of(helpers.file 'return { ["\\27[2J\\n"] = 1 }')
    helpers.assert_contains(message, [["\x1b[2J\x0a"]])
  end)

  it("names a file that it cannot read, and the shipped policies", function()
    helpers.assert_contains(refusal_of "gmae", "gmae: cannot read", "batch, default, game")
    helpers.assert_contains(refusal_of(support.temp_dir()), "directory")
  end)

  it("takes 256 KB and refuses more, however much", function()
    local source = "return {}" .. (" "):rep(256 * 1024 - 9)
    assert.equal(0, helpers.run("check", helpers.file(source)).status)
    helpers.assert_contains(refusal_of(helpers.file(source .. " ")), "limit of 256 KB")
    helpers.assert_contains(refusal_of "/dev/zero", "limit of 256 KB")
  end)
end)

describe("a policy as people save it", function()
  local clean = '-- note\nreturn {\n  lease = "30s",\n  retry_interval = 90000,\n}\n'
  local variants = {
    ["Windows line ends"] = clean:gsub("\n", "\r\n"),
    ["old Mac line ends"] = clean:gsub("\n", "\r"),
    ["a byte order mark"] = "\239\187\191" .. clean,
    ["UTF-16 LE"] = "\255\254" .. clean:gsub(".", "%0\0"),
    ["UTF-16 BE"] = "\254\255" .. clean:gsub(".", "\0%0"),
    ["Chinese comments"] = clean:gsub("note", "租约：三十秒，“看门狗”"),
    ["comments in GBK"] = clean:gsub("note", "\215\226\212\188"),
    ["a #! line"] = clean:gsub("%-%- note", "#!/usr/bin/env luajit"),
    ["other spellings"] = clean:gsub("lease", "LEASE"):gsub("retry_interval", "retryInterval"),
    ['"30 S" and "1m30s"'] = clean:gsub("30s", "30 S"):gsub("90000", '"1m30s"'),
    ['"30sec" and "1.5 min"'] = clean:gsub("30s", "30sec"):gsub("90000", '"1.5 min"'),
    ["a global that starts unset"] = clean:gsub("%-%- note", "count = count or 0"),
  }
  for name, source in pairs(variants) do
    it("loads with " .. name, function()
      local settings = helpers.run_json("check", helpers.file(source)).settings
      assert.same({ 30000, 3 }, { settings.lease.value, settings.lease.line })
      assert.same({ 90000, 4 }, { settings.retry_interval.value, settings.retry_interval.line })
    end)
  end
end)
