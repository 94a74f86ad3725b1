local cli = require "support.cli"
local support = require "support"

describe("the watchdog of leasedog run", function()
  local redis

  before_each(function()
    redis = support.start_redis()
  end)

  it("keeps a 1 s lease for 10 s, and then wakes a waiter that never polls", function()
    local holder = cli.hold(redis, { "--watchdog", "1s", "a" })
    support.throughout(10000, function()
      support.sleep(200)
      return cli.run(redis, { "-n", "a" }, "true").status == 1
    end, "a rival is refused")
    holder:close_stdin()
    holder:succeed()

    -- With this lease and retry interval, only the release message can wake it in time.
    local patient = support.temp_file("p.lua", "return { lease = '1h', retry_interval = '1h' }")
    holder = cli.hold(redis, { "--policy", patient, "a" })
    local rival = cli.spawn_run(redis, { "--policy", patient, "a" }, "echo next")
    cli.await_waiter(redis, "a")
    holder:close_stdin()
    assert.equal("next\n", rival:succeed())
  end)

  it("follows an edit of the policy file", function()
    local policy = support.temp_file("policy.lua", "return { lease = '1h' }")
    cli.hold(redis, { "--policy", policy, "a" })
    local read_commands, renewals = redis:monitor(), 0
    local function count_renewals()
      for _, command in ipairs(read_commands()) do
        renewals = renewals + (command[1] == "EVALSHA" and command[4] == "a" and 1 or 0)
      end
      return renewals
    end
    support.throughout(500, function()
      return count_renewals() == 0
    end)
    support.write_file(policy, "return { lease = '2s', renew_ratio = 0.1 }")
    support.wait_until(function()
      return count_renewals() >= 4
    end, "renewals at the new cadence")
  end)

  it("lets a policy renew in the last quarter of the lease", function()
    local policy = support.temp_file("late.lua", "return { lease = '4s', renew_ratio = 0.8 }")
    cli.spawn_run(redis, { "--policy", policy, "a" }, "sleep 4.2"):succeed()
  end)
end)
