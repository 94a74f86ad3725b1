local cjson = require "cjson"
local operator = require "support.operator"
local support = require "support"

describe("metrics", function()
  local redis, engine

  local function metrics()
    return cjson.decode((engine:metrics("json")))
  end

  local function contend(name, count)
    local lock = assert(engine:acquire(name))
    for _ = 1, count do
      assert(not engine:try(name))
    end
    lock:release()
  end

  before_each(function()
    redis = support.start_redis()
    engine = operator.connect(redis)
  end)

  it("start empty, with no made-up ratio or margin", function()
    local fresh = metrics()
    assert.same({ 0, {} }, { fresh.grants, fresh.contention })
    assert.same({ cjson.null, cjson.null }, { fresh.renewal_success, fresh.smallest_margin_ms })
    assert.is_nil(engine:stats().smallest_margin_seconds)
  end)

  it("count grants, refusals, losses, renewals, policy faults and reconnects", function()
    assert(engine:load_policy_source [[return { lease = "1500ms", renew_ratio = function(lock)
      return lock.name == "faulty" and error("oops") or 0.1
    end }]])
    local forced = assert(engine:acquire("forced"))
    assert(engine:acquire("faulty"))
    assert(not engine:try("forced"))
    assert(not operator.connect(redis):try("forced"))
    support.wait_until(function()
      return metrics().renewals >= 2
    end, "renewals")
    assert(engine:force_release("forced"))
    support.wait_until(function()
      return not forced:is_held() and metrics().held == 1
    end, "the loss")
    redis:call("CLIENT", "KILL", "TYPE", "normal")
    support.wait_until(function()
      return metrics().reconnects == 1
    end, "the reconnect")
    local seen = metrics()
    assert.same({ 2, 1, 1 }, { seen.grants, seen.refusals.busy, seen.losses.forced })
    assert.same({ 2, 1 }, { seen.wait_ms.count, seen.hold_ms.count })
    assert.is_true(
      seen.policy_faults > 0 and seen.renewal_success > 0 and seen.renewal_success <= 1
    )
    assert.is_true(seen.smallest_margin_ms > 0 and seen.smallest_margin_ms < 1500)
    assert.is_true(
      seen.round_trip_ms.p50 <= seen.round_trip_ms.p100 and seen.renewal_lag_ms.count >= 2
    )
    assert.matches("\nlosses +1 forced\n", engine:metrics())
  end)

  it("keep the hottest names through a crowd of cold ones", function()
    for round = 1, 20 do
      contend("hot", 10)
      contend("warm", 5)
      for cold = 1, 20 do
        contend(round .. ":" .. cold, 1)
      end
    end
    local hottest = metrics().contention
    assert.equal(10, #hottest)
    assert.same({ "hot", "warm" }, { hottest[1].name, hottest[2].name })
    assert.is_true(hottest[1].count >= 200 and hottest[1].count <= 220)
  end)

  describe("for Prometheus", function()
    local function awkward_text()
      for _, name in ipairs { 'a"b', "a\nb", "a\\x0ab", "\255\0", "锁", ("\1"):rep(1024) } do
        contend(name, 1)
      end
      return assert(engine:metrics("prometheus"))
    end

    it("give every name a series of its own, on one line", function()
      local labels = {}
      for label in awkward_text():gmatch '\nleasedog_contention{name="([^\n]*)"} 1' do
        labels[label] = true
      end
      assert.same({
        ['a\\"b'] = true,
        ["a\\\\x0ab"] = true,
        ["a\\\\x5cx0ab"] = true,
        ["\\\\xff\\\\x00"] = true,
        ["锁"] = true,
        [("\\\\x01"):rep(1024)] = true,
      }, labels)
      assert.equal(6, #metrics().contention)
      assert.equal(6, engine:stats()['wait_seconds_bucket{le="+Inf"}'])
    end)
  end)
end)
