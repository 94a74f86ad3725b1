local cjson = require "cjson"
local engines = require "support.engines"
local fixture = require "spec.lua.fixture"
local leasedog = require "leasedog"
local support = require "support"
local uv = require "luv"

local outcome = fixture.outcome

describe("looking at Redis from Lua", function()
  local redis, engine

  before_each(function()
    redis = support.start_redis()
    engine = engines.connect(redis)
  end)

  local function hold(count)
    for index = 1, count do
      engine:acquire_async("job:" .. index, function(...)
        assert(...)
      end)
    end
    engine:run()
  end

  it("inspects, by waiting or by callback", function()
    assert.equal("free", engine:inspect("door").state)
    local lock, status = assert(engine:acquire("door", { label = "nightly" })), nil
    engine:inspect("door", function(answer)
      status = answer
    end)
    engine:run()
    local holder = status.holders[1]
    assert.same({ "held", "leasedog", "nightly" }, { status.state, holder.client, holder.label })
    assert.same({ lock:token(), uv.os_getpid() }, { holder.token, holder.pid })
  end)

  it("forces a release, only from the token that it names", function()
    local reason
    local lock = assert(engine:acquire("door", {
      on_lost = function(_, why)
        reason = why
      end,
    }))
    support.wait_until(function()
      return #redis:call("PUBSUB", "CHANNELS", "leasedog:engine:[0-9a-f]*") > 0
    end, "the engine's own channel")
    local _, why, _, current = engine:force_release("door", { token = lock:token_number() - 1 })
    assert.same({ "busy", lock:token() }, { why, current.holders[1].token })
    assert.equal("door", engine:force_release("door", { token = lock:token() }).name)
    assert.equal("forced", engines.await(engine, function()
      return reason
    end))
    assert.equal("not_held", outcome(engine:force_release "door"))
  end)

  it("lists, and streams to a visitor that may wait or stop", function()
    hold(3000)
    assert.equal(3000, #engine:list())
    assert.equal(11, #engine:list "job:7?" + #engine:list "job:7")
    assert.equal(3000, engine:scan(nil, function() end))
    assert.equal(1, engine:scan("job:*", function()
      return false
    end))
    assert.equal(10, engine:scan("job:1?", function(status)
      assert(engine:force_release(status.name))
    end))
    assert.equal(2990, #engine:list())
    assert.matches("visitor", fixture.raised(engine.scan, engine, nil, function()
      error "visitor"
    end))
  end)

  it("diagnoses", function()
    redis:call("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    local severities = {}
    for _, finding in ipairs(assert(engine:diagnose())) do
      severities[finding.check] = finding.severity
    end
    assert.equal("problem", severities.eviction)
  end)

  it("gives metrics in each format", function()
    hold(3)
    assert.is_table(cjson.decode(engine:metrics "json"))
    assert.matches("# TYPE leasedog_", engine:metrics "prometheus")
    assert.matches("grants", engine:metrics())
    assert.equal(3, engine:stats().grants_total)
  end)

  it("loads, sets, reloads and describes policies", function()
    local function lease_ms()
      return engine:with_lock("door", function(lock)
        return lock:lease_ms()
      end)
    end
    local path = support.temp_file("policy.lua", "return { lease = '7s' }")
    assert.is_true(engine:load_policy(path))
    assert.equal(7000, lease_ms())
    assert.is_true(engine:set_policy("lease", 8000))
    assert.equal(8000, lease_ms())
    assert.equal("bad_policy", outcome(engine:set_policy("lease", 0 / 0)))
    assert.is_true(engine:reload_policy())
    assert.equal("bad_policy", outcome(engine:load_policy_source "return { leese = 1 }"))
    assert.equal(7000, lease_ms())
    assert.is_table(cjson.decode(engine:describe_policy "json"))
    assert.matches("7s", leasedog.check_policy(path))
  end)

  it("stops renewing when progress stops", function()
    assert(engine:load_policy_source "return { lease = 600, stall_limit = 300 }")
    engine:progress()
    local reason
    assert(engine:acquire("door", {
      on_lost = function(_, why)
        reason = why
      end,
    }))
    assert.equal("stalled", engines.await(engine, function()
      return reason
    end))
  end)
end)
