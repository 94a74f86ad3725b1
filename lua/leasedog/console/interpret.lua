-- Runs what was typed: a command, or else Lua.
local commands = require "leasedog.console.commands"
local core = require "leasedog.core"
local leasedog = require "leasedog"
local pretty = require "leasedog.console.pretty"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"
local words = require "leasedog.console.words"

local interpret = {}

local ALIASES = { exit = "quit", ls = "list", policy = "policy show", ["?"] = "help" }

local by_name, first_words = {}, {}
for _, command in ipairs(commands) do
  by_name[command.name] = command
  first_words[#first_words + 1] = command.name:match("%a+")
end

---What works in a shell works here: `leasedog list`, and `unlock --force NAME`.
---@param line string
---@return string
local function from_shell(line)
  line = line:match("^%s*leasedog%s+(%a.*)$") or line
  local rest = line:match("^%s*unlock(%s.*)$")
  for _, word in ipairs(words.split(rest or "")) do
    local flag = not word.is_quoted and word.value
    if flag == "--" then
      break
    elseif flag == "--force" or flag == "-f" then
      return "force" .. rest:sub(1, word.start - 1) .. rest:sub(word.start + #flag)
    end
  end
  return line
end

---`list = {}` and `status.name` are Lua; `list [ab]*` is a command.
---@param line string
---@return leasedog.console.Command? command
---@return string? rest
function interpret.find_command(line)
  local first, rest = from_shell(line):match("^%s*(%S+)%s*(.*)$")
  if not first or rest:find("^=") then
    return nil
  end
  local second, after = rest:match("^(%a+)%s+(.*)$")
  local pair = by_name[(first .. " " .. (second or rest)):lower()]
  if pair then
    return pair, after or ""
  end
  return by_name[ALIASES[first:lower()] or first:lower()], rest
end

---@param command leasedog.console.Command
---@param count integer
---@return string? problem
local function miscount(command, count)
  local usage = command.operands
  local names = {}
  for name in (command.is_raw and usage:match("^%S*") or usage):gmatch("%S+") do
    names[#names + 1] = name
  end
  local missing = (names[count + 1] or ""):match("^%u+")
  if missing then
    return missing .. " is missing"
  elseif count > #names and not usage:find("...", 1, true) and not usage:find("DURATION") then
    return usage == "" and "too many words" or "too many words (quote a name that has spaces)"
  end
end

---@param session leasedog.console.Session
---@param command leasedog.console.Command
---@param rest string
---@return true? succeeded
---@return string? outcome
---@return string? detail
local function run_command(session, command, rest)
  if rest == "--help" or rest == "-h" then
    command, rest = by_name.help, command.name
  end
  local operands, options = { rest }, {} ---@type string[]?, table|string
  if not command.is_raw then
    operands, options =
      words.sort_out(words.split(rest), command.options or {}, command.letters or {})
  end
  local problem = not operands and options or miscount(command, #operands)
  if problem then
    return nil, "invalid", ("%s; see `help %s`"):format(problem, command.name:match("%a+"))
  elseif command.needs_scratch and not session.scratch then
    return nil,
      "invalid",
      command.name .. " acts only on the server of `leasedog console --scratch`"
  end
  return command.run(session, operands --[[@as string[] ]], options --[[@as table]])
end

---A top-level `local` would be gone by the next line, so it becomes a global.
---@param source string
---@return function? chunk
---@return string? problem
local function compile(source)
  local global = source:match("^%s*local%s+(.*)$")
  -- As arguments, because a tail call would lose the line that an error names.
  local expression = load("return " .. source) and "return select(1, " .. source .. "\n)"
  local chunk = expression and source:find("%S") and load(expression, "=console", "t")
    or load("return " .. source, "=console", "t")
    or global and load(global, "=console", "t")
  if chunk then
    return chunk
  end
  return load(source, "=console", "t")
end

---@param source string
---@return string? complaint if it looks like a mistyped command, and not like Lua
local function mistyped(source)
  local word, rest = source:match("^%s*(%a+)%f[%A]([^=(\n]*)$")
  rest = rest and rest:match("%S.*") or ""
  if not word or _G[word] ~= nil or not load("local " .. word) or rest:find("^[.,:[]") then
    return nil
  elseif word:lower() == "unlock" then
    return "use `release NAME` for a lock of your own, or `force NAME` for someone else's"
  end
  -- A short word is near to too many, and more likely a variable.
  local nearest = word:lower() == "lock" and rest ~= "" and "acquire"
    or #word > 3 and word ~= "lock" and core.nearest_spelling(word, first_words, #first_words)
  if nearest then
    return ("unknown command %s; did you mean `%s`?"):format(text.quoted(word), nearest)
  end
  return rest ~= ""
      and not compile(source)
      and ("unknown command %s; `help` lists them"):format(text.quoted(word))
    or nil
end

---@param ... any what a line of Lua returned
---@return true? succeeded
---@return string? outcome
local function show_results(...)
  local results, shown = { ... }, {}
  for index = 1, select("#", ...) do
    shown[index] = pretty(results[index])
  end
  if shown[1] then
    rawset(_G, "_", results[1])
    screen.say("%s", table.concat(shown, "  "))
  end
  local first, outcome = results[1], results[2]
  return (first ~= nil or not leasedog.outcomes[outcome]) or nil, outcome
end

---@param source string
---@return boolean is_unfinished whether it is Lua that needs more lines
function interpret.is_unfinished(source)
  if interpret.find_command(source) or mistyped(source) then
    return false
  end
  local _, as_expression = load("return " .. source)
  local _, as_statement = load(source)
  local problems = as_expression and as_statement and as_expression .. "\n" .. as_statement .. "\n"
  return (problems or ""):find("near '<eof>'\n") ~= nil
end

---@param source string which is not a command
---@return boolean
function interpret.is_understood(source)
  return not mistyped(source) and compile(source) ~= nil
end

---@param session leasedog.console.Session
---@param source string
---@return true? succeeded
---@return string? outcome
---@return string? detail nil if the failure has been shown
function interpret.run(session, source)
  local command, rest = interpret.find_command(source)
  if command then
    return run_command(session, command, (rest --[[@as string]]):match("^.*%S") or "")
  end
  local complaint = mistyped(source)
  if complaint then
    return nil, "invalid", complaint
  end
  local chunk, problem = compile(source)
  if not chunk then
    error(problem, 0)
  end
  return show_results(chunk())
end

return interpret
