-- Where all output goes: in colour if it is a terminal, and held back while a line is being typed.
local host = require "leasedog.console.host"

local screen = {}

local STYLES = { bold = 1, dim = 2, reverse = 7, red = 31, green = 32, yellow = 33, cyan = 36 }

---@param descriptor integer
---@return boolean
local function is_capable(descriptor)
  return host.is_terminal(descriptor) and (os.getenv("TERM") or "dumb") ~= "dumb"
end

local wants_colour = (os.getenv("NO_COLOR") or "") == ""
screen.is_capable = is_capable(1)

local held_back ---@type string[]?

---@param style? string a key of STYLES
---@param text string
---@param descriptor? integer where it will be written; default standard output
---@return string
function screen.paint(style, text, descriptor)
  if
    style
    and wants_colour
    and (descriptor and is_capable(descriptor) or not descriptor and screen.is_capable)
  then
    return ("\27[%dm%s\27[0m"):format(STYLES[style], text)
  end
  return text
end

---@param text string
function screen.write(text)
  if held_back then
    held_back[#held_back + 1] = text
  else
    io.stdout:write(text)
  end
end

---@param format string
---@param ... any
function screen.say(format, ...)
  screen.write(format:format(...) .. "\n")
end

---Writes to standard error, in order with what went before.
---@param heading string
---@param message string
function screen.complain(heading, message)
  local lines = message:gsub("\t", "  "):gsub("[^\n]+", host.printable)
  local text = ("%s %s\n"):format(screen.paint("red", heading .. ":", 2), lines)
  if held_back then
    screen.write(text)
  else
    io.stdout:flush()
    io.stderr:write(text)
  end
end

---Something that happened by itself.
---@param style string
---@param what string
---@param text string
---@param descriptor? 2 to keep it out of standard output
function screen.event(style, what, text, descriptor)
  local time = screen.paint("dim", os.date("%H:%M:%S") --[[@as string]], descriptor)
  local line = ("%s %s %s\n"):format(time, screen.paint(style, what, descriptor), text)
  if descriptor then
    io.stdout:flush()
    io.stderr:write(line)
  else
    screen.write(line)
    io.stdout:flush()
  end
end

---Runs `body`, which must not raise, and returns the whole lines that it wrote.
---@param body function
---@return string
function screen.capture(body)
  local outer = held_back
  held_back = {}
  body()
  local text = table.concat(held_back)
  held_back = outer
  return (text == "" or text:sub(-1) == "\n") and text or text .. "\n"
end

return screen
