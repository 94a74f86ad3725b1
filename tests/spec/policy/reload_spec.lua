local helpers = require "spec.policy.helpers"
local support = require "support"
local uv = require "luv"

local function with_lease(lease_ms)
  return ("return { lease = %d }\n"):format(lease_ms)
end

describe("a watched policy file", function()
  local redis, directory, path

  setup(function()
    redis = support.start_redis()
  end)

  before_each(function()
    directory = support.temp_dir()
    path = support.write_file(directory .. "/p.lua", with_lease(5000))
  end)

  local function lease_of(engine)
    return helpers.setting(engine, "lease").value
  end

  it("is followed when saved in place, and when replaced by a rename", function()
    local engine, next_notice = helpers.connect(redis, { policy = path })
    support.write_file(path, with_lease(6000))
    assert.equal(path .. " is in force", next_notice "policy_loaded")
    assert.equal(6000, lease_of(engine))
    assert(uv.fs_rename(support.write_file(path .. ".new", with_lease(7000)), path))
    next_notice "policy_loaded"
    assert.equal(7000, assert(engine:acquire "a"):lease_ms())
  end)

  it("is followed when swapped behind a link, as Kubernetes does", function()
    local function publish(version, lease_ms)
      assert(uv.fs_mkdir(directory .. "/" .. version, tonumber("700", 8)))
      support.write_file(directory .. "/" .. version .. "/k.lua", with_lease(lease_ms))
      assert(uv.fs_symlink(version, directory .. "/..data_tmp"))
      assert(uv.fs_rename(directory .. "/..data_tmp", directory .. "/..data"))
    end
    publish("..1", 5000)
    assert(uv.fs_symlink("..data/k.lua", directory .. "/k.lua"))
    local engine, next_notice = helpers.connect(redis, { policy = directory .. "/k.lua" })
    publish("..2", 6000)
    next_notice "policy_loaded"
    assert.equal(6000, lease_of(engine))
  end)

  it("leaves the last good policy in force while it is broken, empty or gone", function()
    local engine, next_notice, log = helpers.connect(redis, { policy = path })
    for _, case in ipairs {
      { "return {\n lease = 6", "p.lua:2: ", "half written" },
      { "", "p.lua: ", "empty" },
      { "return {\n\n renew_ratio = 0.9, lease = 100 }", "p.lua:3: ", "no time to renew" },
    } do
      support.write_file(path, case[1])
      helpers.assert_contains(next_notice "policy_rejected", case[2], case[3])
    end
    os.remove(path)
    helpers.assert_contains(next_notice "policy_rejected", "No such file")
    assert.equal(5000, lease_of(engine))
    support.write_file(path, with_lease(6000))
    next_notice "policy_loaded"
    assert.same({ 6000, 4 }, { lease_of(engine), #log.policy_rejected })
  end)

  it("changes only on a reload when watching is off", function()
    local engine = helpers.connect(redis, { policy = path, watch_policy = false })
    support.write_file(path, with_lease(6000))
    support.throughout(1200, function()
      return lease_of(engine) == 5000
    end)
    assert(engine:reload_policy())
    assert.equal(6000, lease_of(engine))
  end)

  it("gives way to another file, which is then watched, and leaves nothing open", function()
    support.expect_no_descriptor_leak()
    local engine, next_notice = helpers.connect(redis, { policy = path })
    local other = helpers.file(with_lease(6000))
    assert(engine:load_policy(other))
    next_notice "policy_loaded"
    support.write_file(path, with_lease(9000))
    support.write_file(other, with_lease(7000))
    assert.equal(other .. " is in force", next_notice "policy_loaded")
    assert.equal(7000, lease_of(engine))
  end)

  it("is still found after the host changes directory", function()
    local script = [[
      local engine = assert(require("leasedog").connect { url = ..., policy = "p.lua" })
      assert(require("luv").chdir "/")
      assert(engine:reload_policy())
      engine:close()]]
    support.spawn_lua(script, { cwd = directory, args = { redis.url } }):succeed()
  end)
end)

describe("the policy calls", function()
  local redis

  setup(function()
    redis = support.start_redis()
  end)

  it("load text or a shipped name, and keep the old policy after a mistake", function()
    local engine, next_notice = helpers.connect(redis, { policy_source = "print('hi') return {}" })
    assert.equal("hi", next_notice "policy_print")
    assert(engine:load_policy "game")
    assert.equal(5000, helpers.setting(engine, "lease").value)
    assert(engine:load_policy_source(with_lease(700)))
    local ok, outcome, detail = engine:load_policy_source "return {\nlease = 30 }"
    assert.same({ nil, "bad_policy" }, { ok, outcome })
    helpers.assert_contains(detail, "policy source:2: lease = 30")
    assert(engine:reload_policy())
    assert.equal(700, helpers.setting(engine, "lease").value)
  end)

  it("override one field until the next load", function()
    local engine = helpers.connect(redis, { policy = "game" })
    assert(engine:set_policy("lease", "10 s"))
    assert(engine:set_policy("renewRatio", "1/5"))
    assert(engine:set_policy("stall_limit", "none"))
    assert(engine:set_policy("rules", "{ { match = 'b', lease = function() return 800 end } }"))
    assert.equal(10000, assert(engine:acquire "a"):lease_ms())
    assert.equal(800, assert(engine:acquire "b"):lease_ms())
    assert.matches("renew_ratio +0.2 +override.*stall_limit +none", engine:describe_policy())
    for field, value in pairs { lease = "30", laese = "5s", renew_ratio = "1", backoff = "(" } do
      assert.equal("bad_policy", select(2, engine:set_policy(field, value)))
    end
    assert(engine:reload_policy())
    assert.equal(5000, helpers.setting(engine, "lease").value)
  end)

  it("refuse to open an engine on a bad policy, before any write", function()
    local take_commands = redis:monitor()
    local options = { url = redis.url, policy_source = "return { lease = 0 }" }
    assert.equal("bad_policy", select(2, require("leasedog").connect(options)))
    assert.same({}, take_commands())
  end)
end)
