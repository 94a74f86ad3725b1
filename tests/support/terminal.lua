-- A program on a real pseudo-terminal, seen as a person would see it. A private tmux server plays
-- the terminal, so what specs read is the screen after all cursor movement.
local support = require "support"
local uv = require "luv"

local Terminal = {}
Terminal.__index = Terminal

local function tmux(self, ...)
  local result = support.run { "tmux", "-u", "-S", self.socket, ... }
  assert(result.status == 0, result.stderr)
  return result.stdout
end

-- Options: columns, rows, env. When the program ends, the screen shows "[exit N]" and whether the
-- terminal was left in its normal modes.
local function open(argv, options)
  options = options or {}
  local home = support.temp_dir()
  local self = setmetatable({ socket = home .. "/tmux", home = home }, Terminal)
  support.spawn({ "tmux", "-D", "-u", "-f", "/dev/null", "-S", self.socket }, { group = true })
  support.wait_until(function()
    return support.run({ "tmux", "-N", "-S", self.socket, "list-commands" }).status == 0
  end, "tmux to start")

  local command = { "env", "-u", "NO_COLOR", "HOME=" .. home }
  for name, value in pairs(options.env or {}) do
    table.insert(command, name .. "=" .. value)
  end
  local script = [[trap : INT; before=$(stty -g); sh -c 'echo $$ > "$HOME/pid"; exec "$@"' sh "$@"
    echo "[exit $?]"; [ "$before" = "$(stty -g)" ] && echo "[modes restored]"; read -r line]]
  for _, word in ipairs { "sh", "-c", script, "sh", unpack(argv) } do
    table.insert(command, word)
  end
  tmux(
    self,
    "new-session",
    "-d",
    "-x",
    options.columns or 100,
    "-y",
    options.rows or 40,
    unpack(command)
  )
  -- The program is in a session of its own, and might outlive a mere hang-up.
  local group = assert(tonumber(tmux(self, "display-message", "-p", "#{pane_pid}")))
  support.defer(function()
    uv.kill(-group, "sigkill")
  end)
  return self
end

function Terminal:pid()
  return tonumber(support.read_file(self.home .. "/pid"))
end

-- The visible rows, without trailing blanks; with their escape sequences if `has_colours`.
function Terminal:screen(has_colours)
  return (tmux(self, "capture-pane", has_colours and "-pe" or "-p"):gsub("%s+$", ""))
end

function Terminal:cursor_column()
  return tonumber(tmux(self, "display-message", "-p", "#{cursor_x}"))
end

-- Waits until the screen matches a Lua pattern, and returns the captures.
function Terminal:expect(pattern)
  local screen
  local has_matched = pcall(support.wait_until, function()
    screen = self:screen()
    return screen:find(pattern)
  end, "the screen")
  if not has_matched then
    error(("the screen does not match %q:\n%s"):format(pattern, screen), 2)
  end
  return screen:match(pattern)
end

function Terminal:type(text)
  tmux(self, "send-keys", "-l", "--", text)
end

-- With `is_bracketed`, tmux marks the paste if the program has asked for that.
function Terminal:paste(text, is_bracketed)
  tmux(self, "load-buffer", support.temp_file("paste", text))
  tmux(self, "paste-buffer", is_bracketed and "-dp" or "-d")
end

-- Keys by tmux's names: "Tab", "C-c", "Left".
function Terminal:press(...)
  tmux(self, "send-keys", ...)
end

-- Types a line at an empty prompt.
function Terminal:enter(line)
  self:expect ">$"
  self:type(line .. "\r")
end

function Terminal:hang_up()
  tmux(self, "kill-session")
end

function Terminal:resize(columns, rows)
  tmux(self, "resize-window", "-x", columns, "-y", rows)
end

return { open = open }
