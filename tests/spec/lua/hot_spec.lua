-- The module once LuaJIT has compiled it. SHAPE_SEEDS=FIRST-LAST tries other generated programs.
local fixture = require "spec.lua.fixture"
local shapes = require "spec.lua.shapes"
local support = require "support"

local SHAPES_PER_PROGRAM = 8
local first_seed, last_seed = (os.getenv "SHAPE_SEEDS" or "1-3"):match "^(%d+)-(%d+)$"

describe("generated shapes of use give the same as without the compiler", function()
  for seed = tonumber(first_seed), tonumber(last_seed) do
    it("for seed " .. seed, function()
      local redis, program = support.start_redis(), shapes.program(seed, SHAPES_PER_PROGRAM)
      local function run(interpreter, flag)
        local options = { flag = flag, argument = interpreter .. (flag or "") }
        return fixture.spawn_program(interpreter, redis, program, options):succeed(120000)
      end
      local expected = run("luajit", "-joff")
      assert.equal(SHAPES_PER_PROGRAM, select(2, expected:gsub("granted=true x%d+0", "")))
      for _, interpreter in ipairs(fixture.INTERPRETERS) do
        assert.equal(expected, run(interpreter), interpreter)
      end
      assert.equal(expected, run("luajit", "-Ohotloop=3,hotexit=2"), "luajit, compiling early")
    end)
  end
end)

for _, interpreter in ipairs(fixture.INTERPRETERS) do
  describe("a long script under " .. interpreter, function()
    local function run(source)
      return fixture.spawn_script(interpreter, support.start_redis(), source):succeed(60000)
    end

    it("reads one name for 300 owners", function()
      run [[
        for i = 1, 300 do
          assert(engine:acquire("catalog", { kind = "read", owner = "r" .. i }))
        end
        assert(#engine:held() == 300)
      ]]
    end)

    it("is told of each of 600 locks that lapse", function()
      local output = run [[
        local told, deadline_ms = 0, leasedog.now_ms() + 20000
        for task = 1, 10 do
          engine:spawn(function()
            for i = 1, 60 do
              assert(engine:acquire(task .. ":" .. i, {
                kind = "exclusive", lease = 100, wait = 20000,
                on_lost = function() told = told + 1 end,
              }))
              if i % 7 == 0 then engine:sleep(1) end
            end
            repeat engine:sleep(50) until told == 600 or leasedog.now_ms() > deadline_ms
          end)
        end
        engine:run()
        print(told)
      ]]
      assert.equal("600\n", output)
    end)
  end)
end
