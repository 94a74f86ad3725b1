-- A command's line as words and options. Quoting is redis-cli's: "a b\n\x00" or 'a b'.
local text = require "leasedog.console.text"

local words = {}

local ESCAPES = { n = "\n", r = "\r", t = "\t", ["\\"] = "\\", ['"'] = '"' }

---@class leasedog.console.Word
---@field value string
---@field start integer its place in the line
---@field is_quoted boolean
---@field is_open? boolean its quote is not closed

---Reads from an opening quote on.
---@param line string
---@param at integer
---@return string value
---@return integer? after nil if the quote is not closed
local function read_quoted(line, at)
  local quote, parts = line:sub(at, at), {}
  at = at + 1
  while at <= #line do
    local character, step = line:sub(at, at), 1
    local hex, escaped = line:match("^\\x(%x%x)", at), ESCAPES[line:match("^\\(.)", at)]
    if character == quote then
      return table.concat(parts), at + 1
    elseif quote == '"' and hex then
      character, step = string.char(tonumber(hex, 16)), 4
    elseif quote == '"' and escaped then
      character, step = escaped, 2
    end
    parts[#parts + 1], at = character, at + step
  end
  return table.concat(parts)
end

---What `list` meant, if it printed `typed`: with its quotes, or with those taken off by a shell.
---@param typed string
---@return string name
function words.unescape(typed)
  if typed:find('^".+"$') then
    local name, after = read_quoted(typed, 1)
    return after == #typed + 1 and name or typed
  end
  return (typed:gsub("\\x(%x%x)", function(hex)
    return string.char(tonumber(hex, 16))
  end))
end

---A quote opens only at a word's start or after "=", so that o'brien is a name.
---@param line string
---@return leasedog.console.Word[]
function words.split(line)
  local found, at = {}, line:find("%S")
  while at do
    local head = line:match("^([%w-]+=)[\"']", at) or line:match("^()[\"']", at) and ""
    local word = { start = at, is_quoted = head == "" }
    local after
    if head then
      word.value, after = read_quoted(line, at + #head)
      word.value, word.is_open = head .. word.value, not after
    else
      word.value, after = line:match("^(%S+)()", at)
    end
    found[#found + 1], at = word, after and line:find("%S", after)
  end
  return found
end

---Turns `-n` and `-n5` into their long forms.
---@param typed string
---@param accepted table<string, string|true>
---@param letters table<string, string>
---@return string
local function spell_out(typed, accepted, letters)
  local letter, rest = typed:match("^%-(%w)(.*)$")
  local name = letters[letter]
  if not name or accepted[typed:match("^%-(%a+)")] or rest ~= "" and accepted[name] == true then
    return typed
  end
  return "--" .. name .. (rest ~= "" and "=" .. rest or "")
end

---@param options table<string, string|string[]|true>
---@param name string
---@param value string
---@param value_name string|true
local function set_option(options, name, value, value_name)
  if tostring(value_name):sub(-3) == "..." then
    options[name] = options[name] or {}
    table.insert(options[name] --[[@as string[] ]], value)
  else
    options[name] = value
  end
end

---Options are `--wait 5s`, `--wait=5s` or `wait=5s`. A name that looks like one needs quotes, or
---`--` before it. One whose value is described with `...` may be repeated, and gives a list.
---@param list leasedog.console.Word[]
---@param accepted table<string, string|true> each option's value, or true for a flag
---@param letters table<string, string> the option that each stands for
---@return string[]? operands
---@return table<string, string|string[]|true>|string options or what is wrong
function words.sort_out(list, accepted, letters)
  local operands, options, index, are_options_over = {}, {}, 1, false
  while list[index] do
    local word = list[index]
    local is_operand = word.is_quoted or are_options_over
    local dashes, name, equals, value =
      spell_out(word.value, accepted, letters):match("^(%-*)(%a+)(=?)(.*)$")
    local is_option = name and not is_operand and (dashes ~= "" or equals ~= "" and accepted[name])
    if word.is_open then
      return nil, "a quote is not closed"
    elseif word.value == "--" and not is_operand then
      are_options_over = true
    elseif not is_option then
      operands[#operands + 1] = word.value
    elseif not accepted[name] or equals == "" and value ~= "" then
      return nil, "unknown option " .. text.quoted(word.value)
    elseif accepted[name] == true then
      if equals ~= "" then
        return nil, ("--%s takes no value"):format(name)
      end
      options[name] = true
    elseif equals ~= "" then
      set_option(options, name, value, accepted[name])
    elseif list[index + 1] and not list[index + 1].is_open then
      index = index + 1
      set_option(options, name, list[index].value, accepted[name])
    else
      return nil, ("--%s needs a value: %s"):format(name, accepted[name])
    end
    index = index + 1
  end
  return operands, options
end

return words
