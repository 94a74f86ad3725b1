-- A job that every host schedules, and that one host runs in each period.
-- Usage: luajit scheduled_job.lua [PERIOD_SECONDS [PERIODS]]
local leasedog = require "leasedog"

local period_s, periods = tonumber(arg[1]) or 60, tonumber(arg[2]) or math.huge
local engine = leasedog.assert(leasedog.connect())

local function send_report(period, token)
  print(("period %d: report sent under token %s"):format(period, token))
end

local last_period
while periods > 0 do
  local period = math.floor(os.time() / period_s)
  if period ~= last_period then
    last_period, periods = period, periods - 1
    local lock, outcome, detail = engine:try(("report:%d"):format(period))
    if lock then
      send_report(period, lock:token())
      -- The cooldown keeps a host whose clock is late from running this period again.
      lock:release { cooldown = 10 * period_s * 1000 }
    else
      print(("period %d: skipped: %s"):format(period, outcome == "busy" and "taken" or detail))
    end
  end
  engine:sleep("100ms")
end
engine:close()
