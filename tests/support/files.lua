-- Temporary files, removed when the test ends.
local uv = require "luv"
local cleanup = require "support.cleanup"

local files = {}

function files.remove_tree(path)
  local stat = uv.fs_lstat(path)
  if not stat or stat.type ~= "directory" then
    return uv.fs_unlink(path)
  end
  uv.fs_chmod(path, tonumber("700", 8))
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(path)) do
    files.remove_tree(path .. "/" .. name)
  end
  return uv.fs_rmdir(path)
end

function files.temp_dir()
  local path = assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/ld-XXXXXX"))
  cleanup.defer(function()
    files.remove_tree(path)
  end)
  return path
end

-- Returns the path.
function files.write_file(path, text)
  local file = assert(io.open(path, "wb"))
  assert(file:write(text))
  assert(file:close())
  return path
end

function files.temp_file(name, text)
  return files.write_file(files.temp_dir() .. "/" .. name, text)
end

-- Returns nil if there is no such file.
function files.read_file(path)
  local file = io.open(path, "rb")
  if not file then
    return nil
  end
  local text = file:read "*a"
  file:close()
  return text
end

return files
