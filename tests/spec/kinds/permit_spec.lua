local cli = require "support.cli"
local engines = require "support.engines"
local fixture = require "spec.kinds.fixture"
local support = require "support"

local probe, release = fixture.probe, fixture.release

local IN_USE = "{pool}:timeout"

local function of(total, options)
  options = options or {}
  options.kind, options.permits = "permit", total
  return options
end

describe("a semaphore", function()
  local redis, mine, theirs

  local function counts()
    return { tonumber(redis:call("GET", "pool")), redis:call("ZCARD", IN_USE) }
  end

  before_each(function()
    redis = support.start_redis()
    mine, theirs = engines.connect(redis), engines.connect(redis, engines.NO_POLLING)
  end)

  it("counts its permits out and in, under ids of 16 bytes", function()
    local permits = {}
    for i = 1, 3 do
      permits[i] = assert(mine:acquire("pool", of(3)))
      assert.same({ 3 - i, i }, counts())
    end
    assert.equal("busy", (probe(theirs, "pool", of(3))))
    assert.equal(32, #theirs:inspect("pool").holders[1].id)
    for i = 1, 3 do
      release(permits[i])
      assert.same({ i, 3 - i }, counts())
    end
  end)

  it("refuses another total, and needs one only to be created", function()
    local outcome, detail = probe(mine, "pool", of(nil))
    assert.equal("conflict", outcome)
    assert.matches("number of permits", detail)
    assert.equal("ok", (probe(mine, "pool", of(10))))
    outcome, detail = probe(mine, "pool", of(15))
    assert.equal("conflict", outcome)
    assert.matches("10 permits, not 15", detail)
    assert.equal("ok", (probe(mine, "pool", of(nil))))
    assert.equal("ok", (probe(mine, "large", of(2 ^ 31 - 1))))
  end)

  it("follows a total that is lowered below the permits in use", function()
    local first, second = assert(mine:acquire("pool", of(2))), assert(mine:acquire("pool", of(2)))
    redis:call("INCRBY", "pool", -1)
    release(first)
    assert.equal("busy", (probe(theirs, "pool", of(1))))
    release(second)
    assert.same({ 1, 0 }, counts())
  end)

  it("grants no extra permit when its counter is deleted", function()
    local permit = assert(mine:acquire("pool", of(1)))
    redis:call("DEL", "pool")
    assert.equal("busy", (probe(theirs, "pool", of(1))))
    release(permit)
    assert.same({ 1, 0 }, counts())
  end)

  it("keeps its count when Redis denies half of a change", function()
    probe(mine, "pool", of(2))
    for _, command in ipairs { "incrby", "zadd" } do
      redis:call("ACL", "SETUSER", "default", "+@all", "-" .. command)
      assert.equal("denied", (probe(mine, "pool", of(2))))
      assert.same({ 2, 0 }, counts())
    end
  end)

  it("admits as many of one engine's waiters as there are permits", function()
    local taken, granted_count = {}, 0
    for i = 1, 10 do
      taken[i] = assert(mine:acquire("pool", of(10)))
    end
    for _ = 1, 200 do
      theirs:acquire_async("pool", of(10), function(permit)
        granted_count = granted_count + (permit and 1 or 0)
      end)
    end
    cli.await_waiter(redis, "pool")
    redis:call("CONFIG", "RESETSTAT")
    for _, permit in ipairs(taken) do
      permit:release()
    end
    engines.await(theirs, function()
      return granted_count == 10
    end, "ten grants")
    assert.same({ 0, 10 }, counts())
    assert.is_true(redis:calls "ZCARD" < 100) -- once for each attempt
  end)

  it("never has more holders than permits", function()
    local inside_count, most_count = 0, 0
    local function request()
      return "pool", of(4)
    end
    fixture.take_turns(fixture.connect_several(redis, 3), 6, 8, request, function(_, engine)
      inside_count = inside_count + 1
      most_count = math.max(most_count, inside_count)
      engine:sleep(2)
      inside_count = inside_count - 1
    end)
    assert.equal(4, most_count)
  end)

  it("goes by Redis's clock, so a fast client reclaims nothing", function()
    local permit, clock = assert(mine:acquire("pool", of(1))), support.new_wall_clock()
    clock:step(60)
    local source = 'assert(select(2, engine:try("pool", { kind = "permit" })) == "busy")'
    fixture.spawn(redis, source, { env = clock.env })
    release(permit)
  end)

  it("limits the commands that `run` starts", function()
    local words = { "--kind", "permit", "--permits", "2", "-n", "pool" }
    cli.hold(redis, words)
    assert.equal(0, cli.run(redis, words, "true").status)
    cli.hold(redis, words)
    assert.equal(1, cli.run(redis, words, "true").status)
  end)
end)
