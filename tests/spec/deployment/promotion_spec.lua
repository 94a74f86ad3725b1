local deployments = require "support.deployments"
local engines = require "support.engines"

describe("a promotion, which disconnects the sentinels from the replica,", function()
  it("does not let the deposed primary grant locks unconfirmed", function()
    local service = deployments.start_sentinel { down_after_ms = 60000 }
    local engine = engines.connect(service, "command_timeout = 900, backoff = 20")
    local replica = service:replicas()[1]
    for _, sentinel in ipairs(service.sentinels) do -- so that none undoes the promotion
      sentinel:call("SENTINEL", "DEBUG", "PUBLISH-PERIOD", 60000)
    end
    replica:call("REPLICAOF", "NO", "ONE")
    local waiter = engines.start_waiting(engine, "door", { wait = 1200 })
    engines.await(engine, function()
      replica:call("CLIENT", "KILL", "TYPE", "normal")
      replica:call("CLIENT", "KILL", "TYPE", "pubsub")
      return waiter.result
    end, "the wait to end")
    assert.equal("unavailable", engines.outcome(waiter.answer()))
  end)
end)
