-- What a script gets from its environment, and what it is told when it sets no log.
local fixture = require "spec.lua.fixture"
local support = require "support"

local FAULTY_POLICY = [[return { lease = function(lock)
  if lock.name == "door" then error "no lease for doors" end
  return 5000
end }]]

describe("a Lua script", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  local function start(source, env)
    env = env or {}
    env.LEASEDOG_URL = env.LEASEDOG_URL or redis.url
    return support.spawn_lua('local leasedog = require "leasedog"; ' .. source, { env = env })
  end

  local function lease_under(options, policy)
    local source = 'print(leasedog.connect(%s):acquire("door"):lease_ms())'
    return tonumber(start(source:format(options), { LEASEDOG_POLICY = policy }):succeed())
  end

  it("takes its policy from LEASEDOG_POLICY, unless it names its own", function()
    local policy = support.temp_file("policy.lua", "return { lease = 7000 }")
    local own = support.temp_file("own.lua", "return { lease = 8000 }")
    assert.equal(7000, lease_under("", policy))
    assert.equal(8000, lease_under(("{ policy = %q }"):format(own), policy))
    assert.equal(9000, lease_under("{ policy_source = 'return { lease = 9000 }' }", policy))
    assert.equal(30000, lease_under("{ policy = false }", "/no/such/policy.lua"))
    assert.equal(30000, lease_under("", ""))
  end)

  it("takes its prefix from LEASEDOG_PREFIX, unless it names its own", function()
    start(
      [[
      leasedog.connect():acquire("a"):release { cooldown = "1m" }
      leasedog.connect({ prefix = "own:" }):acquire("b"):release { cooldown = "1m" }
      leasedog.connect({ prefix = "" }):acquire("c"):release { cooldown = "1m" }
    ]],
      { LEASEDOG_PREFIX = "app:" }
    ):succeed()
    assert.equal(3, redis:call("EXISTS", "app:a", "own:b", "c"))
  end)

  it("is told once why it could not connect, even through a bare assert", function()
    local broken = support.temp_file("broken.lua", "return {")
    local cases = {
      { env = { LEASEDOG_URL = "http://127.0.0.1" }, cause = "redis://" },
      { env = { LEASEDOG_URL = "unix://" .. redis.dir .. "/nothing" }, cause = "/nothing" },
      { env = { LEASEDOG_POLICY = broken }, cause = "broken.lua:1" },
    }
    for _, case in ipairs(cases) do
      local stderr = start("assert(leasedog.connect())", case.env):wait().stderr
      assert.matches(case.cause, stderr:match "^leasedog: [^\n]*", 1, true)
      assert.not_matches("\nleasedog: ", stderr)
      assert.equal("", start("leasedog.connect { log = false }", case.env):wait().stderr)
    end
  end)

  it("sees the cause when the manual's first example fails", function()
    local example = support.read_file(support.paths.root .. "/docs/lua.md"):match "```lua\n(.-)```"
    local result = start(example, { LEASEDOG_URL = "http://127.0.0.1" }):wait()
    assert.equal(1, result.status)
    assert.matches("snippet.lua:%d+: invalid: [^\n]*redis://", result.stderr)
  end)

  it("is warned of a policy's fault, unless it has a log or wants none", function()
    local env = { LEASEDOG_POLICY = support.temp_file("faulty.lua", FAULTY_POLICY) }
    local function run_with(log)
      return start(('leasedog.connect({ log = %s }):acquire "door"'):format(log), env):wait()
    end
    assert.matches("^leasedog: [^\n]*no lease for doors[^\n]*\n$", run_with("nil").stderr)
    assert.equal("", run_with("false").stderr)
    local logged = run_with "print"
    assert.matches("policy_fault\t[^\n]*no lease for doors", logged.stdout)
    assert.equal("", logged.stderr)
  end)

  it("is warned when its policy file breaks", function()
    local policy = support.temp_file("policy.lua", "return {}")
    local source = ("local e = leasedog.connect { policy = %q }; print 'open'; e:sleep '1m'")
    local script = start(source:format(policy))
    script:expect "open"
    support.write_file(policy, "return {")
    script:expect("^leasedog: [^\n]*policy.lua:1", "stderr")
  end)

  it("gets its warnings at the end if it never waits, and nothing routine", function()
    local source = [[leasedog.connect { policy_source = "print 'loading'; return {}" }]]
    assert.matches("^leasedog: [^\n]*loading\n$", start(source):wait().stderr)
  end)

  it("gets its warnings even if it leaves by os.exit", function()
    local source = [[leasedog.connect { policy_source = "print 'loading'; return {}" }; os.exit(3)]]
    local result = start(source):wait()
    assert.matches("^leasedog: [^\n]*loading\n$", result.stderr)
    assert.equal(3, result.status)
  end)
end)

describe("leasedog.assert", function()
  local leasedog = require "leasedog"

  it("passes results on, and raises the outcome with its detail at the caller's line", function()
    assert.same({ 1, nil, 3 }, { leasedog.assert(1, nil, 3) })
    assert.matches("defaults_spec.lua:%d+: invalid: .*soon", fixture.raised(function()
      leasedog.assert(leasedog.parse_duration "soon")
    end))
  end)
end)
