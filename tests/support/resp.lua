-- RESP2. As in Redis's own scripts, a null is false and an error is { err = text }.
local resp = {}

function resp.encode(words)
  local parts = { "*" .. #words .. "\r\n" }
  for i, word in ipairs(words) do
    word = type(word) == "number" and ("%.17g"):format(word) or word
    parts[i + 1] = "$" .. #word .. "\r\n" .. word .. "\r\n"
  end
  return table.concat(parts)
end

-- Returns the position after the value at `position`, and the value; nothing if it is incomplete.
function resp.decode(bytes, position)
  local line_end = bytes:find("\r\n", position, true)
  if not line_end then
    return
  end
  local marker, line = bytes:sub(position, position), bytes:sub(position + 1, line_end - 1)
  local after, number = line_end + 2, tonumber(line)
  if marker == "+" then
    return after, line
  elseif marker == "-" then
    return after, { err = line }
  elseif marker == ":" then
    return after, number
  elseif assert(number, "not RESP") < 0 then
    return after, false
  elseif marker == "$" then
    if #bytes > after + number then
      return after + number + 2, bytes:sub(after, after + number - 1)
    end
    return
  end
  local items = {}
  for i = 1, number do
    after, items[i] = resp.decode(bytes, after)
    if not after then
      return
    end
  end
  return after, items
end

return resp
