-- Has promtool check the Prometheus text of a fresh engine, and of one that has seen odd names.
local cleanup = require "support.cleanup"
local operator = require "support.operator"
local support = require "support"

local function check(engine)
  local text = assert(engine:metrics("prometheus"))
  local result = support.run({ arg[1], "check", "metrics" }, { stdin = text })
  assert(result.status == 0 and result.stderr == "", result.stderr)
end

cleanup.scoped(function()
  local engine =
    operator.connect(support.start_redis(), { policy_source = "return { lease = 600 }" })
  check(engine)
  for _, name in ipairs { 'a"b', "a\nb", "a\\x0ab", "\255\0", "锁", ("\1"):rep(1024) } do
    assert(engine:acquire(name) and not engine:try(name))
  end
  support.wait_until(function()
    return engine:stats().renewals_total > 0
  end, "a renewal")
  check(engine)
  print "promtool accepts the metrics"
end)
