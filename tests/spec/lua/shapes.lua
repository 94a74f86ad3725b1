-- Writes programs that use the module in ordinary ways, chosen by a seed. Each shape of use is code
-- of its own, since what a compiler gets wrong depends on the code around the call.
--
-- A program repeats each shape until the compiler has nothing more to add, and prints each distinct
-- tally of what the shape saw. It prints the same on every interpreter that is right.
local shapes = {}

local PRELUDE = [[
local leasedog = require "leasedog"
local must = leasedog.assert or assert
local MAX_ROUNDS, COUNT = 6, 60
local is_compiling = jit and jit.status()
local trace_count, our_trace_count = 0, 0
if is_compiling then
  local funcinfo, source = require("jit.util").funcinfo, nil
  jit.attach(function(what, _, traced)
    if what == "start" then
      source = funcinfo(traced).source or ""
    elseif what == "stop" then
      trace_count = trace_count + 1
      our_trace_count = our_trace_count + (source:find "leasedog/%w+%.lua" and 1 or 0)
    end
  end, "trace")
end

local engine, tally, seen, lost_count
local function note(what, value)
  local key = what .. "=" .. tostring(value)
  if not tally[key] then table.insert(seen, key) end
  tally[key] = (tally[key] or 0) + 1
end
local function on_lost(_, reason)
  lost_count = lost_count + 1
  note("on_lost", reason == "closed")
end
local function ignore() end

local function run(title, shape)
  local previous
  for round = 1, is_compiling and MAX_ROUNDS or 1 do
    local traces_before = trace_count
    engine, tally, seen, lost_count = must(leasedog.connect()), {}, {}, 0
    shape(("%s:%s:%d:"):format(arg[1], title, round))
    engine:close()
    table.sort(seen)
    for index, key in ipairs(seen) do seen[index] = key .. " x" .. tally[key] end
    local line = table.concat(seen, ", ")
    if line ~= previous then print(title .. ": " .. line) end
    previous = line
    if round > 2 and trace_count == traces_before then break end
  end
end
]]

local EPILOGUE = [[
assert(not is_compiling or our_trace_count > 20, "the module was not compiled")
]]

local KINDS = { "exclusive", "exclusive", "read", "read", "write", "permit", "fair", "fenced" }

local TAKES = {
  "lock = must(engine:acquire(NAME, OPTIONS))",
  "lock = must(engine:try(NAME, OPTIONS))",
  [[local pending = must(engine:acquire_async(NAME, OPTIONS, function(...) lock = must(...) end))
    note("pending", pending:token())
    repeat engine:sleep(0) until lock
    is_async = true]],
}

-- Each may run while `lock` is held, and gives the same whatever the timing.
local PROBES = {
  'note("state", lock:state())',
  'note("kind", lock:kind())',
  'note("names", #lock:names())',
  'note("token", tonumber(lock:token()) == lock:token_number())',
  'note("lease", lock:lease_left_ms() > 0)',
  'note("typo", select(2, pcall(engine.try, engine, "x", { wait = 1, lable = "" })):match "did.*")',
  'note("type", select(2, pcall(engine.try, engine, "x", { wait = 1, owner = 1 })):match "must.*")',
  'note("value", select(2, engine:try("x", { lease = -1, label = "l" })))',
  'if not is_async then note("itself", select(2, engine:acquire(NAME, { kind = "write" }))) end',
  'note("inspect", must(engine:inspect(lock:name())).state)',
  'note("with_lock", engine:with_lock(base .. "w" .. i, OPTIONS, function(w) return w:kind() end))',
  [[local term = must(engine:campaign(base .. "c" .. i, "me", { wait = true, on_lost = on_lost }))
    note("campaign", term:kind())
    note("resign", term:resign())]],
}

local ENDINGS = {
  { name = "at once", each = 'note("release", lock:release())' },
  { name = "confirmed", each = 'note("release", lock:release { wait = true, cooldown = 0 })' },
  { name = "oldest first", after = 'for i = 1, COUNT do note("release", locks[i]:release()) end' },
  {
    name = "scattered",
    after = 'for i = 1, COUNT do note("release", locks[i * 7 % COUNT + 1]:release()) end',
  },
  { name = "kept" },
  {
    name = "lapsing",
    lease = "100",
    after = [[local deadline_ms = leasedog.now_ms() + 10000
      local function is_over()
        for i = 1, COUNT do if locks[i]:is_held() then return false end end
        return lost_count >= COUNT * CALLERS or leasedog.now_ms() > deadline_ms
      end
      repeat engine:sleep(5) until is_over()]],
  },
}

local SHAPE = [[
run("TITLE", function(prefix)
  local reused = LITERAL
  local function use(base)
    local locks = {}
    for i = 1, COUNT do
      local lock, is_async
      TAKE
      locks[i] = lock
      note("granted", lock:token() ~= nil)
      PROBES
      EACH
    end
    AFTER
  end
  START
  note("held", #engine:held())
end)
]]

local IN_TASKS = "for t = 1, CALLERS do engine:spawn(use, prefix .. t) end engine:run()"

-- The Park-Miller generator, so that a seed means the same under every version of LuaJIT.
local function new_chooser(seed)
  local state = seed * 7919 % 2147483647
  return function(choices)
    state = state * 48271 % 2147483647
    return choices[state % #choices + 1]
  end
end

local function write_options(choose, kind, is_one_name, ending)
  local fields = { kind ~= "exclusive" and ("kind = %q"):format(kind) or nil }
  local function add(field, is_needed)
    if is_needed or choose { true, false } then
      table.insert(fields, field)
    end
  end
  if kind == "permit" then
    add("permits = COUNT + 1", true)
  end
  if is_one_name and kind ~= "read" and kind ~= "permit" then
    add('owner = "me"', true)
  elseif choose { true, false } then
    add(choose { 'owner = "me"', 'owner = "o" .. (i or 0)' }, true)
  end
  add("wait = " .. choose { "20000", '"20s"', "true" }, ending.lease)
  add("lease = " .. (ending.lease or choose { "60000", '"1m"' }), ending.lease)
  add("on_lost = on_lost", ending.lease)
  add 'label = "job"'
  add "on_at_risk = ignore"
  add "on_recovered = ignore"
  return "{ " .. table.concat(fields, ", ") .. " }"
end

local function write_shape(choose, number)
  local kind = choose(KINDS)
  local ending = choose(ENDINGS)
  local names = { "base .. ':' .. i", "{ base .. ':a' .. i, base .. ':b' .. i }" }
  -- A lease of 100 ms may run out at any moment, so nothing else may depend on such a lock.
  local name = choose(ending.lease and names or { names[1], names[2], "base", "base" })
  local probes = {}
  for _ = 1, ending.lease and 0 or choose { 0, 1, 2, 3 } do
    table.insert(probes, "do " .. choose(PROBES) .. " end")
  end
  local literal = write_options(choose, kind, name == "base", ending)
  local caller_count = choose { 1, 1, 4 }
  local parts = {
    TITLE = ("%d %s %s"):format(number, kind, ending.name),
    LITERAL = literal,
    OPTIONS = choose { literal, literal, "reused" },
    TAKE = choose(TAKES),
    NAME = name,
    PROBES = table.concat(probes, "\n      "),
    EACH = ending.each or "",
    AFTER = ending.after or "",
    START = caller_count == 1 and choose { "use(prefix)", IN_TASKS } or IN_TASKS,
    CALLERS = tostring(caller_count),
  }
  return (SHAPE:gsub("%u%u+", parts):gsub("%u%u+", parts)) -- parts name other parts
end

-- The program takes one argument, which keeps its names apart from those of other runs.
function shapes.program(seed, shape_count)
  local choose, pieces = new_chooser(seed), { PRELUDE }
  for number = 1, shape_count do
    table.insert(pieces, write_shape(choose, number))
  end
  return table.concat(pieces, "\n") .. EPILOGUE
end

return shapes
