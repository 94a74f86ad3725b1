-- Has promtool check the Prometheus text of engines and of their fleet, and test the alert rules.
local cleanup = require "support.cleanup"
local operator = require "support.operator"
local support = require "support"

local function promtool(words, text)
  local result = support.run({ arg[1], unpack(words) }, { stdin = text })
  assert(result.status == 0 and result.stderr == "", result.stdout .. result.stderr)
end

local function check(engine)
  promtool({ "check", "metrics" }, assert(engine:metrics("prometheus")))
  promtool({ "check", "metrics" }, assert(engine:fleet_metrics()))
end

-- A rule on a series that does not exist would never fire.
local function check_rules()
  local quorum = require("support.quorum").start(3)
  local engine = operator.connect(quorum)
  assert(engine:acquire "door")
  assert(operator.run(quorum, "run", "--every", "1h", 'a"\nb', "--", "true").status == 0)
  assert(operator.run(quorum, "run", "--every", "1h", "failing", "--", "false").status == 1)
  local text = support.wait_until(function()
    local found = assert(engine:fleet_metrics())
    return found:find "\nleasedog_held" and found
  end, "the engine's answer")
  promtool({ "check", "metrics" }, text)
  local rules = support.read_file(support.paths.root .. "/scripts/prometheus/leasedog.rules.yml")
  for series in rules:gmatch "leasedog_[%w_]+" do
    assert(text:find("\n" .. series .. "[{ ]"), "there is no series " .. series)
  end
  promtool { "test", "rules", support.paths.root .. "/tests/operator/alerts.yml" }
end

cleanup.scoped(function()
  local redis = support.start_redis()
  local engine = operator.connect(redis, { policy_source = "return { lease = 600 }" })
  check(engine)
  assert(engine:set_metric_labels 'service=a"\n\\\255,zone=eu')
  assert(operator.connect(redis):acquire "another engine's")
  for _, name in ipairs { 'a"b', "a\nb", "a\\x0ab", "\255\0", "锁", ("\1"):rep(1024) } do
    assert(engine:acquire(name) and not engine:try(name))
  end
  support.wait_until(function()
    return engine:stats().renewals_total > 0
  end, "a renewal")
  check(engine)
  check_rules()
  print "promtool accepts the metrics, and each alert fires and clears"
end)
