-- The console's help, from the table of commands.
local commands = require "leasedog.console.commands"
local core = require "leasedog.core"
local host = require "leasedog.console.host"
local screen = require "leasedog.console.screen"
local text = require "leasedog.console.text"

local LUA_HELP = [[
Any line that is not a command is Lua, with `engine` and `leasedog` in scope. An
unfinished line goes on at the next prompt, and `_` is the latest result.

  lock = engine:acquire("report", { wait = "2s" })
  lock:token(), lock:is_held()
  engine:with_lock("guild:7", function(lock) print(lock:token()) end)
  engine:inspect("report")
  engine:spawn(function() engine:acquire("job"); engine:sleep("10s") end)

Ctrl-C stops a wait or a loop. docs/lua.md describes the whole module.
]]

---@param command leasedog.console.Command
---@return string
local function synopsis(command)
  return (command.name .. " " .. command.operands):match("^(.-) ?$")
end

---@param session leasedog.console.Session
local function say_overview(session)
  for _, command in ipairs(commands) do
    if session.scratch or not command.needs_scratch then
      screen.say("  %s %s", screen.paint("bold", text.pad(synopsis(command), 23)), command.summary)
    end
  end
  screen.say("Anything else is Lua. Tab completes, Ctrl-R searches history, Ctrl-C cancels.")
end

---@param sentence string
local function say_wrapped(sentence)
  screen.say("  %s", table.concat(text.wrap(sentence, math.min(host.size(), 100) - 3), "\n  "))
end

---@param command leasedog.console.Command
local function say_command(command)
  screen.say("%s", screen.paint("bold", synopsis(command)))
  say_wrapped(command.summary:gsub("^%l", string.upper) .. ". " .. (command.notes or ""))
  local options = {}
  for name, value in core.entries(command.options or {}) do
    options[#options + 1] = "--" .. name .. (value == true and "" or "=" .. value)
  end
  table.sort(options)
  for letter, name in core.entries(command.letters or {}) do
    options[#options + 1] = ("(-%s is --%s)"):format(letter, name)
  end
  if options[1] then
    say_wrapped("Options: " .. table.concat(options, " "))
  end
  for _, example in ipairs(command.examples or {}) do
    screen.say("    %s", screen.paint("cyan", example))
  end
end

---@param session leasedog.console.Session
---@param topic string
---@return true? shown
---@return string? outcome
---@return string? detail
return function(session, topic)
  local is_known = topic == "" or topic == "lua"
  if topic == "" then
    say_overview(session)
  elseif topic == "lua" then
    screen.write(LUA_HELP)
  end
  for _, command in ipairs(commands) do
    if command.name == topic or command.name:match("^(%a+) ") == topic then
      say_command(command)
      is_known = true
    end
  end
  return is_known or nil,
    "invalid",
    ("no command is called %s; `help` lists them"):format(text.name(topic))
end
