-- The console's commands: one table for running, help and completion.
local core = require "leasedog.core"
local fleet = require "leasedog.console.fleet"
local gate = require "leasedog.console.gate"
local handing = require "leasedog.console.handing"
local history = require "leasedog.console.history"
local locking = require "leasedog.console.locking"
local operator = require "leasedog.console.operator"
local outages = require "leasedog.console.outages"
local screen = require "leasedog.console.screen"
local sharing = require "leasedog.console.sharing"
local top = require "leasedog.console.top"
local tuning = require "leasedog.console.tuning"
local watches = require "leasedog.console.watches"

---Takes the session, operands and options; gives true, or nil with an outcome and a sentence.
---@alias leasedog.console.Run
---| fun(session: leasedog.console.Session, names: string[], options: table): true?, any, any

---@class leasedog.console.Command
---@field name string
---@field operands string as help shows them: [ ] marks what is optional, and ... what repeats
---@field summary string
---@field run? leasedog.console.Run
---@field options? table<string, string|true> each option's value, or true for a flag
---@field letters? table<string, string> the option that each stands for, as in the shell
---@field completes? "lock"|"held"|"watched"|"command"|"policy"|"field"
---@field examples? string[]
---@field notes? string
---@field is_raw? boolean the rest of the line is its one operand
---@field needs_scratch? boolean

local JSON = { json = true }
local SERVER = { server = "N" }
local TRY_OPTIONS =
  { lease = "DURATION", kind = "KIND", permits = "N", take = "N", label = "TEXT", owner = "TEXT" }
local ACQUIRE_OPTIONS = { wait = "DURATION", ask = true }
for option, value in core.entries(TRY_OPTIONS) do
  ACQUIRE_OPTIONS[option] = value
end

---@type leasedog.console.Command[]
return {
  {
    name = "acquire",
    operands = "NAME...",
    summary = "wait for a lock, and keep it until you release it",
    run = locking.acquire,
    options = ACQUIRE_OPTIONS,
    completes = "lock",
    notes = "Several names are taken all or none. With --lease the lock is never renewed. KIND is "
      .. "exclusive, fenced, fair, read, write, permit, leader or member. "
      .. "A bare number is seconds.",
    examples = {
      "acquire report",
      'acquire report --wait 5s --label "by hand"',
      "acquire gpu --permits 4 --take 2",
      "acquire account:1 account:2",
    },
  },
  {
    name = "try",
    operands = "NAME...",
    summary = "take a lock only if it is free",
    run = locking.try,
    options = TRY_OPTIONS,
    completes = "lock",
    examples = { "try report", "try report --lease 10s" },
  },
  {
    name = "release",
    operands = "NAME",
    summary = "release a lock that this console holds",
    run = locking.release,
    options = { cooldown = "DURATION" },
    completes = "held",
    examples = { "release report", "release report --cooldown 1m" },
  },
  {
    name = "yield",
    operands = "NAME",
    summary = "release a lock to the first waiter that has asked for it",
    run = locking.yield,
    completes = "held",
    notes = "A waiter asks with `acquire NAME --ask`. If none has, this is a plain release.",
    examples = { "yield report" },
  },
  {
    name = "label",
    operands = "NAME [TEXT]",
    summary = "change the label of a lock that this console holds",
    run = handing.label,
    completes = "held",
    examples = { 'label report "almost done"', "label report" },
  },
  {
    name = "eval",
    operands = "NAME SCRIPT [WORD...]",
    summary = "run a script in Redis only if the lock is held",
    run = handing.eval,
    completes = "held",
    notes = "As with EVAL, the words are the number of keys, the keys, and then the arguments.",
    examples = { [[eval report "return redis.call('SET', KEYS[1], ARGV[1])" 1 pages 10]] },
  },
  {
    name = "detach",
    operands = "NAME...",
    summary = "give up a lock for a ticket, without freeing it",
    run = handing.detach,
    completes = "held",
    notes = "The name stays reserved for one lease, for whoever adopts the ticket.",
    examples = { "detach report" },
  },
  {
    name = "adopt",
    operands = "TICKET...",
    summary = "take over a lock that was detached",
    run = handing.adopt,
    options = { wait = "DURATION", lease = "DURATION", label = "TEXT", owner = "TEXT" },
    notes = "A ticket works once. The lock gets a higher token.",
  },
  { name = "held", operands = "", summary = "show what this console holds", run = locking.held },
  {
    name = "list",
    operands = "[GLOB]",
    summary = "list the locks on the server, Redisson's too",
    run = operator.list,
    options = {
      json = true,
      sort = "ORDER",
      kind = "KIND",
      holder = "TEXT",
      older = "DURATION",
      waiting = true,
      null = true,
    },
    letters = { ["0"] = "null" },
    completes = "lock",
    notes = "ORDER is name, age, lease or waiting. --holder looks in the host, pid and label.",
    examples = { "list", "list player:*", "list --older 10m --sort age" },
  },
  {
    name = "history",
    operands = "[GLOB]",
    summary = "show what has happened to locks, jobs and policies",
    run = history,
    options = { json = true, since = "DURATION", limit = "N" },
    letters = { n = "limit" },
    completes = "lock",
    notes = "Locks leave records if their policy has `history = true`; `run` and `force` do too.",
    examples = { "history", "history player:* --since 1h --limit 500" },
  },
  {
    name = "status",
    operands = "NAME",
    summary = "show who holds a lock and who waits",
    run = operator.status,
    options = JSON,
    completes = "lock",
    examples = { "status report", 'status "a name\\nwith any bytes\\x00"' },
  },
  {
    name = "why",
    operands = "NAME",
    summary = "explain a wait, and find a deadlock",
    run = fleet.why,
    options = JSON,
    completes = "lock",
    notes = "It asks each holder's process what that is itself waiting for.",
    examples = { "why report" },
  },
  {
    name = "fleet",
    operands = "",
    summary = "list the engines, with their policies and locks",
    run = fleet.fleet,
    options = JSON,
  },
  {
    name = "metrics",
    operands = "",
    summary = "print the fleet's metrics for Prometheus",
    run = fleet.metrics,
    options = JSON,
  },
  {
    name = "retire",
    operands = "NAME",
    summary = "take a job that no longer runs out of the metrics",
    run = fleet.retire,
    options = JSON,
  },
  {
    name = "watch",
    operands = "[NAME...]",
    summary = "report changes of holder above the prompt",
    run = watches.watch,
    completes = "lock",
    notes = "It looks ten times a second. Alone, it shows what is being watched.",
    examples = { "watch report" },
  },
  {
    name = "unwatch",
    operands = "[NAME]",
    summary = "stop watching one name, or all",
    run = watches.unwatch,
    completes = "watched",
  },
  {
    name = "join",
    operands = "GROUP [VALUE]",
    summary = "be a member of a group until you leave",
    run = sharing.join,
    examples = { "join nodes 10.0.0.7:7000" },
  },
  {
    name = "members",
    operands = "GROUP",
    summary = "list a group's members, and their partitions",
    run = sharing.members,
    options = { watch = true, json = true },
    completes = "lock",
    notes = "--watch also reports joins and leaves above the prompt, until `leave`.",
    examples = { "members nodes", "members nodes --watch" },
  },
  {
    name = "partitions",
    operands = "GROUP COUNT",
    summary = "take a fair share of a group's partitions",
    run = sharing.partitions,
    options = { value = "TEXT" },
    notes = "Each is the lock GROUP:INDEX. The console releases one as soon as it is revoked.",
    examples = { "partitions zones 256 --value east" },
  },
  {
    name = "leave",
    operands = "GROUP",
    summary = "leave a group, and give up its partitions",
    run = sharing.leave,
    completes = "lock",
    examples = { "leave nodes" },
  },
  {
    name = "force",
    operands = "NAME",
    summary = "take a lock away from whoever holds it",
    run = operator.force,
    options = { token = "N", permits = "N", json = true },
    completes = "lock",
    notes = "With --token, only from the holder that `status` showed, and never from a later one. "
      .. "--permits gives a semaphore's total, and counts its free permits afresh.",
    examples = { "force report --token 1798888800123456", "force report" },
  },
  {
    name = "semaphore",
    operands = "ACTION NAME [PERMITS]",
    summary = "resize a semaphore, or delete one that is idle",
    run = operator.semaphore,
    options = JSON,
    notes = "ACTION is resize, which also creates one, or delete. Holders keep their permits.",
    examples = { "semaphore resize uploads 8", "semaphore delete uploads" },
  },
  {
    name = "gate",
    operands = "",
    summary = "show whether Redis grants locks, or end a recovery",
    run = gate,
    options = { open = true, force = true, json = true },
    letters = { f = "force" },
    notes = "After Redis has forgotten locks, its gate stays shut until their holders have put "
      .. "them back. --open --force stops waiting for the missing, which may still be at work.",
    examples = { "gate", "gate --open --force" },
  },
  {
    name = "top",
    operands = "[GLOB]",
    summary = "a live screen of locks; q leaves it",
    run = top,
    options = JSON,
    completes = "lock",
    examples = { "top", "top job:*" },
  },
  {
    name = "policy show",
    operands = "",
    summary = "show the lease, renewal and retry settings",
    run = tuning.policy_show,
    options = JSON,
  },
  {
    name = "policy set",
    operands = "FIELD VALUE",
    summary = "change one setting, for held locks too",
    run = tuning.policy_set,
    completes = "field",
    is_raw = true,
    notes = "VALUE is a duration or a Lua expression. It lasts until the next load.",
    examples = {
      "policy set lease 10s",
      "policy set renew_ratio 1/2",
      "policy set backoff function(lock) return 100 * lock.attempt + 50 end",
    },
  },
  {
    name = "policy load",
    operands = "FILE",
    summary = "switch to a policy file, or a shipped policy",
    run = tuning.policy_load,
    completes = "policy",
    examples = { "policy load game", "policy load ./mine.lua" },
  },
  {
    name = "policy reload",
    operands = "",
    summary = "read the policy again",
    run = tuning.policy_reload,
  },
  {
    name = "policy check",
    operands = "FILE...",
    summary = "try a policy's functions, and show its settings",
    run = tuning.policy_check,
    options = JSON,
    completes = "policy",
    examples = { "policy check game batch" },
  },
  {
    name = "policy simulate",
    operands = "FILE",
    summary = "draw a lease under a policy, on a fake clock",
    run = tuning.policy_simulate,
    options = {
      outage = "START+LENGTH...",
      rtt = "DURATION",
      hold = "DURATION",
      wanted = "START",
      at = "TIME",
      name = "NAME",
      label = "TEXT",
      host = "HOST",
      json = true,
    },
    completes = "policy",
    examples = { "policy simulate game --outage 6s+3s" },
  },
  {
    name = "policy push",
    operands = "FILE",
    summary = "have the engines that follow `fleet` run a policy",
    run = tuning.on_fleet("push"),
    options = { name = "NAME", canary = "PERCENT|HOST", yes = true, json = true },
    letters = { y = "yes" },
    completes = "policy",
    notes = "It asks first if held locks would end. Push a canary's file again to widen it.",
    examples = { "policy push game --canary 10%", "policy push game" },
  },
  {
    name = "policy versions",
    operands = "",
    summary = "list what has been pushed",
    run = tuning.on_fleet("versions"),
    options = { name = "NAME", json = true },
  },
  {
    name = "policy rollback",
    operands = "[N]",
    summary = "end a canary, or go back a version, or to version N",
    run = tuning.on_fleet("rollback"),
    options = { name = "NAME", yes = true, json = true },
    letters = { y = "yes" },
  },
  {
    name = "stats",
    operands = "",
    summary = "show this console's metrics",
    run = tuning.stats,
    options = { json = true, prometheus = true },
    examples = { "stats", "stats --prometheus" },
  },
  {
    name = "doctor",
    operands = "",
    summary = "check that the server is safe for locks",
    run = operator.doctor,
    options = JSON,
  },
  {
    name = "sleep",
    operands = "DURATION",
    summary = "let time pass, in a script",
    run = watches.sleep,
    examples = { "sleep 1.5s" },
  },
  {
    name = "pause",
    operands = "[DURATION]",
    summary = "freeze the scratch Redis",
    options = SERVER,
    run = outages.pause,
    needs_scratch = true,
    notes = "A held lock goes at_risk; then it is recovered, or lost if its lease runs out first.",
    examples = { "pause 3s", "pause 10s" },
  },
  {
    name = "cut",
    operands = "[DURATION]",
    summary = "drop and refuse its connections",
    options = SERVER,
    run = outages.cut,
    needs_scratch = true,
    examples = { "cut 1s" },
  },
  {
    name = "resume",
    operands = "",
    summary = "end a pause or a cut",
    options = SERVER,
    run = outages.resume,
    needs_scratch = true,
  },
  {
    name = "restart",
    operands = "",
    summary = "crash it and start it again, empty",
    options = SERVER,
    run = outages.restart,
    needs_scratch = true,
    notes = "A held lock goes at_risk, and is then restored with its token.",
  },
  {
    name = "clear",
    operands = "",
    summary = "clear the screen (or Ctrl-L)",
    run = function()
      screen.write(screen.is_capable and "\27[H\27[2J" or "")
      return true
    end,
  },
  {
    name = "help",
    operands = "[COMMAND...]",
    summary = "this list, a command's examples, or `help lua`",
    run = function(session, operands)
      return require("leasedog.console.help")(session, table.concat(operands, " "):lower())
    end,
    completes = "command",
  },
  {
    name = "quit",
    operands = "",
    summary = "release what is held and leave (or Ctrl-D)",
    run = function(session)
      session.is_over = true
      return true
    end,
  },
}
