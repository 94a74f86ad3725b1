local helpers = require "spec.policy.helpers"
local leasedog = require "leasedog"

local SEED = 20240607

local function pick(choices)
  return choices[math.random(#choices)]
end

local function random_list(choices, most)
  local list = {}
  for index = 1, math.random(0, most) do
    list[index] = pick(choices)
  end
  return list
end

local function random_text(choices, most)
  return table.concat(random_list(choices, most))
end

before_each(function()
  math.randomseed(SEED)
end)

describe("durations", function()
  local units = {
    { 86400000, { "d", "day", "Days", "天" } },
    { 3600000, { "h", "H", "hr", "hours", "小时" } },
    { 60000, { "m", "min", "MINS", "minute", "分钟" } },
    { 1000, { "s", "S", "sec", "seconds", "秒", "ｓ" } },
    { 1, { "ms", "MS", "msec", "milliseconds" } },
  }
  local spaces = { "", "", " ", "\t", "\194\160" }

  it("are the sum of their terms, however they are spelt", function()
    for _ = 1, 5000 do
      local text, expected_ms = pick(spaces), 0
      for index, unit in ipairs(units) do
        if math.random(3) == 1 or (index == #units and expected_ms == 0) then
          local amount = math.random(1, 999) + (unit[1] > 1 and math.random(0, 7) / 8 or 0)
          text = text .. amount .. pick(spaces) .. pick(unit[2]) .. pick(spaces)
          expected_ms = expected_ms + amount * unit[1]
        end
      end
      assert.equal(expected_ms, leasedog.parse_duration(text), text)
    end
  end)

  it("read back as they are shown", function()
    local rules, expected = {}, {}
    for index = 1, 500 do
      expected[index] = math.floor(100 * 2 ^ (math.random() * 24))
      rules[index] = ('{ match = "%d", lease = %d }'):format(index, expected[index])
    end
    local source = "return { rules = {" .. table.concat(rules, ",") .. "} }"
    local shown = {}
    for text in helpers.run("check", helpers.file(source)).stdout:gmatch '"\n  lease +(%S+)' do
      shown[#shown + 1] = leasedog.parse_duration(text)
    end
    assert.same(expected, shown)
  end)

  it("are refused with a reason, or are whole and in range", function()
    local pieces = { "1", "0", "99999999999", ".", ",", "-", " ", "s", "m", "d", "e", "\0", "\255" }
    for _ = 1, 5000 do
      local text = random_text(pieces, 6)
      local value, outcome, detail = leasedog.parse_duration(text)
      if value then
        assert.is_true(value >= 0 and value <= 36500 * 86400000 and value % 1 == 0, text)
        assert.is_nil(text:find "[-,e%z\255]", text)
      else
        assert.equal("invalid", outcome)
        assert.matches("is not a duration: .+; write one like", detail)
      end
    end
  end)

  it("refuse what is ambiguous", function()
    for _, text in ipairs { "", "1m30", "30s1m", "1s1s", "1,500", "1e3", "0x10", "1 500", "nan" } do
      assert.is_nil(leasedog.parse_duration(text), text)
    end
  end)

  it("count a bare number in the caller's unit, and round nothing to zero", function()
    assert.equal(1500, leasedog.parse_duration("1.5", 1000))
    assert.equal(1, leasedog.parse_duration "0.01ms")
    assert.equal(0, leasedog.parse_duration "0s")
  end)
end)

describe("globs", function()
  -- Each is a glob's item and the Lua pattern that means the same.
  local items = {
    { "a", "a" },
    { "a", "a" },
    { "b", "b" },
    { "*", ".*" },
    { "*", ".*" },
    { "?", "." },
    { "[ab]", "[ab]" },
    { "[^a]", "[^a]" },
    { "[a-c]", "[a-c]" },
    { "[*\\]]", "[*%]]" },
    { "\\*", "%*" },
  }
  local letters = { "a", "a", "b", "c", "*", "]" }

  local function random_glob()
    local glob, pattern = "", "^"
    repeat
      for _, item in ipairs(random_list(items, 6)) do
        glob, pattern = glob .. item[1], pattern .. item[2]
      end
    until glob ~= ""
    return glob, pattern .. "$"
  end

  it("match what the same Lua pattern matches", function()
    local commands, expected = {}, {}
    for index = 1, 10000 do
      local glob, pattern = random_glob()
      local name = random_text(letters, 7)
      commands[index], expected[index] = { "glob", glob, name }, tostring(name:find(pattern) ~= nil)
    end
    for index, answer in ipairs((helpers.probe(nil, commands))) do
      assert.equal(expected[index], answer, table.concat(commands[index], " "))
    end
  end)

  it("pick the first rule that matches, among few or many", function()
    for _, rule_count in ipairs { 3, 8, 9, 200 } do
      local rules, patterns, commands, expected = {}, {}, {}, {}
      for index = 1, rule_count do
        local prefix, glob, pattern = random_text({ "a", "b" }, 4), random_glob()
        rules[index] = ("{ match = %q, lease = %d }"):format(prefix .. glob, 1000 + index)
        patterns[index] = "^" .. prefix .. pattern:sub(2)
      end
      for index = 1, 500 do
        local name = "a" .. random_text(letters, 6)
        commands[index], expected[index] = { "decide", "lease", name }, 30000
        for number = rule_count, 1, -1 do
          expected[index] = name:find(patterns[number]) and 1000 + number or expected[index]
        end
      end
      local source = "return { rules = {" .. table.concat(rules, ",") .. "} }"
      assert.same(expected, (helpers.probe(source, commands)))
    end
  end)

  it("do not backtrack", function()
    local command = { "glob", ("*a"):rep(500) .. "*b*", ("a"):rep(1024) }
    assert.same({ "false" }, (helpers.probe(nil, { command })))
  end)
end)

-- If the two disagreed, Lua could go on searching where the rehearsal had stopped counting.
describe("the rehearsal of a pattern", function()
  local pieces = {}
  local spaced = "a b 1 . %a %D %p [ab] [^a] []a] [a-] [%d(] * + - ? ( ) () %1 %b() %f[%a] ^ $ %("
  for piece in spaced:gmatch "%S+" do
    pieces[#pieces + 1] = piece
  end

  local counters = {
    match = function(subject, pattern)
      return subject:match(pattern) and 1 or 0
    end,
    gsub = function(subject, pattern)
      return select(2, subject:gsub(pattern, ""))
    end,
    gmatch = function(subject, pattern)
      local count = 0
      for _ in subject:gmatch(pattern) do
        count = count + 1
      end
      return count
    end,
  }

  it("finds the matches that Lua finds", function()
    local commands, expected = {}, {}
    while #commands < 20000 do
      local name, pattern = pick { "match", "gsub", "gmatch" }, random_text(pieces, 6)
      local subject = random_text({ "a", "a", "b", "1", "(", ")", "-", "^" }, 8)
      local is_valid, count = pcall(counters[name], subject, pattern)
      if is_valid then
        table.insert(commands, { "rehearse", name, subject, pattern })
        table.insert(expected, count)
      end
    end
    for index, answer in ipairs((helpers.probe(nil, commands))) do
      assert.equal(expected[index], answer, table.concat(commands[index], " "))
    end
  end)
end)
