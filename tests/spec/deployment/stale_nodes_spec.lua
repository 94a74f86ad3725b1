local deployments = require "support.deployments"
local engines = require "support.engines"

describe("a node that has left its cluster but still runs", function()
  local cluster, leaver, stayer

  before_each(function()
    cluster = deployments.start_cluster { primary_count = 2 }
    leaver, stayer = unpack(cluster.servers)
  end)

  -- As `redis-cli --cluster del-node` leaves it, once its slots are elsewhere.
  local function remove_leaver()
    leaver:call "FLUSHALL"
    leaver:call("CLUSTER", "RESET", "SOFT")
    stayer:call("CLUSTER", "FORGET", leaver.id)
    stayer:call("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
  end

  it("is passed over for the URL's next host", function()
    remove_leaver()
    local url = ("%s,127.0.0.1:%d"):format(leaver.url, stayer.port)
    assert(engines.connect({ url = url }):acquire("door", { wait = "10s" }))
    assert.error_matches(function()
      engines.connect(leaver)
    end, "unavailable: .*no slots")
  end)

  it("is not the only one asked for the map, though no other is connected", function()
    local name = cluster:name_on(leaver, "door")
    local engine = engines.connect(leaver)
    engine:inspect(name)
    remove_leaver()
    assert(engine:acquire(name, { wait = "10s" }))
  end)
end)
