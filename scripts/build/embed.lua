-- Compiles Lua files into C.
--   embed.lua files OUT FILE...     OUT.c, with a table of embedded_file that is named after OUT
--   embed.lua scripts OUT FILE...   OUT.c and OUT.h, with a redis_script for each file

---@param path string
---@return string
local function read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

---@param path string
---@param lines string[]
local function write(path, lines)
  local file = assert(io.open(path, "wb"))
  assert(file:write(table.concat(lines, "\n"), "\n"))
  assert(file:close())
end

---@param text string
---@return string
local function c_string(text)
  local escaped = text:gsub('[%c"\\?\128-\255]', function(character)
    return character == "\n" and '\\n"\n"' or ("\\%03o"):format(character:byte())
  end)
  return '"' .. escaped .. '"'
end

---@param text string
---@param scratch_path string
---@return string
local function sha1(text, scratch_path)
  write(scratch_path, { text })
  local pipe = assert(io.popen("sha1sum < '" .. scratch_path .. "'"))
  local digest = assert(pipe:read("*a"):match("^%x+"), "sha1sum gave no digest")
  pipe:close()
  os.remove(scratch_path)
  return digest
end

---@type table<string, string>
local NAMES = dofile("scripts/redis/lib/names.lua")

---Writing a name into a script costs Redis nothing, whereas a table is made anew at each call.
---@param text string
---@return string
local function spell_names(text)
  text = text:gsub('\nlocal names = require%("lib%.names"%)', "")
  return (
    text:gsub("%f[%w_]names%.([%u_]+)", function(name)
      return ("%q"):format(assert(NAMES[name], "lib/names.lua has no " .. name))
    end)
  )
end

---Redis has no `require`, so each `local x = require "lib.x"` becomes that file, once, in a block.
---@param path string
---@param seen table<string, boolean>
---@param commands string[] gains those that the files declare, in lines that start "-- Commands:"
---@return string libraries
---@return string body
local function link_script(path, seen, commands)
  local libraries, source = {}, "\n" .. read(path)
  for declared in source:gmatch("\n%-%- Commands:([^\n]*)") do
    for command in declared:gmatch("%S+") do
      commands[#commands + 1] = c_string(command) .. ", "
    end
  end
  local text = spell_names((source:gsub("\n%s*%-%-[^\n]*", "")))
  local body = text:gsub('\nlocal ([%w_]+) = require[ (]"lib%.([%w_]+)"%)?', function(name, file)
    assert(name == file, path .. ": name the local after lib." .. file)
    if not seen[name] then
      seen[name] = true
      local nested, library = link_script("scripts/redis/lib/" .. name .. ".lua", seen, commands)
      library = library:gsub("\nreturn ([%w_]+)%s*$", "\nlib_" .. name .. " = %1")
      libraries[#libraries + 1] = ("%slocal lib_%s do%s\nend\n"):format(nested, name, library)
    end
    return ("\nlocal %s = lib_%s"):format(name, name)
  end)
  return table.concat(libraries), body
end

---Redis runs the whole text at each call, and so makes every library anew. Hence libraries are
---small, and each one's table is made with room for its functions, so that it need not grow.
---@param text string
---@return string
local function presize_libraries(text)
  return (
    text:gsub("\nlocal ([%w_]+) = {", function(library)
      local slots = {}
      for name in text:gmatch("\nfunction " .. library .. "%.([%w_]+)") do
        slots[#slots + 1] = name .. " = false,"
      end
      return ("\nlocal %s = {%s"):format(library, table.concat(slots))
    end)
  )
end

local modes = {}

---@param out string
---@param paths string[]
function modes.files(out, paths)
  local lines = {
    '#include "base/embedded.h"',
    ("const embedded_file %s[] = {"):format(out:match("[^/]+$")),
  }
  for _, path in ipairs(paths) do
    local text = read(path)
    lines[#lines + 1] = ("{%s, %s, %d},"):format(c_string(path), c_string(text), #text)
  end
  lines[#lines + 1] = "{NULL, NULL, 0}};"
  write(out .. ".c", lines)
end

---@param out string
---@param paths string[]
function modes.scripts(out, paths)
  local header = {
    "#pragma once",
    '#include "base/embedded.h"',
    ("enum { REDIS_SCRIPT_COUNT = %d };"):format(#paths),
    "extern const redis_script *const redis_scripts[REDIS_SCRIPT_COUNT];",
  }
  local defines = {}
  for name, spelling in pairs(NAMES) do
    defines[#defines + 1] = ("#define NAME_%s %s"):format(name, c_string(spelling))
  end
  table.sort(defines)
  header[#header + 1] = table.concat(defines, "\n")
  local source, addresses = { '#include "redis_scripts.h"' }, {}
  for index, path in ipairs(paths) do
    local name, seen, commands = path:match("([^/]+)%.lua$"), {}, {}
    local libraries, body = link_script(path, seen, commands)
    local code = presize_libraries(libraries .. body)
    local text = ("-- leasedog %s\n%s"):format(name, code)
    header[#header + 1] = ("extern const redis_script script_%s;"):format(name)
    local form =
      'const redis_script script_%s = {"%s", %s, "%s", %d, %s, (const char *[]){%sNULL}};'
    source[#source + 1] = form:format(
      name,
      name,
      c_string(text .. "\n"),
      sha1(text, out .. ".tmp"),
      index - 1,
      tostring(seen.tokens or seen.restoring or false),
      table.concat(commands)
    )
    addresses[index] = "&script_" .. name
  end
  source[#source + 1] = ("const redis_script *const redis_scripts[] = {%s};"):format(
    table.concat(addresses, ", ")
  )
  write(out .. ".h", header)
  write(out .. ".c", source)
end

modes[arg[1]](arg[2], { select(3, ...) })
