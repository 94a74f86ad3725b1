-- Seeded choices, on LuaJIT's generator, which is the same on every platform.
local random = { seed = math.randomseed }

-- A whole number, with both ends included.
function random.between(least, most)
  return math.random(math.ceil(least), math.floor(most))
end

function random.chance(probability)
  return math.random() < probability
end

function random.pick(list)
  return list[math.random(#list)]
end

function random.shuffled(list)
  local result = {}
  for i, item in ipairs(list) do
    table.insert(result, math.random(i), item)
  end
  return result
end

return random
