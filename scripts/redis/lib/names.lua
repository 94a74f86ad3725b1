-- How keys, channels and owners are spelled in Redis. The build writes each of these into the
-- scripts that name it, and gives it to C as NAME_<its name>. docs/redisson.md has the layout.
local names = {
  -- Channels. A tagged key follows each, but for the latch's, which always puts braces round it.
  LOCK_CHANNEL = "redisson_lock__channel:",
  READ_WRITE_CHANNEL = "redisson_rwlock:",
  PERMIT_CHANNEL = "redisson_sc:",
  LATCH_CHANNEL = "redisson_countdownlatch__channel__",
  ANY_CHANNEL = "redisson_*",
  -- An engine's id follows this one. A forced release publishes "<serial>:<key>" there.
  ENGINE_CHANNEL = "leasedog:engine:",
  -- An engine that changes an era publishes its own id and the era's key here.
  ROSTER_CHANNEL = "leasedog:engine:roster",
  -- See core/runtime/inquiry.h. This follows the key prefix, so that an ACL can keep fleets apart.
  -- The database follows it, and for answers also the asker's id and serial. The tag lets it share
  -- a connection with the roster's on a cluster.
  FLEET_CHANNEL = "leasedog:fleet:{leasedog:engine:roster}:",

  -- Keys that live beside a lock's own, whose tagged key follows.
  FENCING_COUNTER = "redisson_lock_token:",
  FAIR_QUEUE = "redisson_lock_queue:",
  FAIR_TIMEOUTS = "redisson_lock_timeout:",
  FAIR_HEARTBEATS = "leasedog_fair_heartbeats:",
  WAITING_WRITERS = "leasedog_rwlock_writers:",
  WAITING_READERS = "leasedog_rwlock_readers:",
  INVITED_READERS = "leasedog_rwlock_invited:",
  LATCH_REQUESTS = "leasedog_latch_requests:",
  COUNT_MARK = "leasedog_count:",
  PERMIT_HOLDERS = "leasedog_permit_holders:",

  -- These follow the tagged key. A reader's owner stands before the second.
  PERMITS_SUFFIX = ":timeout",
  READ_HOLD_SUFFIX = ":rwlock_timeout:",

  -- The key prefix, "@" and a policy's name follow this. The usual ACL rules do not cover it.
  PUSHED_POLICY = "pushed_policy:",

  -- This follows the key prefix. On a cluster, ":{tag}" follows it, with a tag of the right slot.
  TOKEN_COUNTER = "leasedog:tokens",
  -- The era's key is the plain counter's with the first of these, and on a cluster with ":{tag}".
  -- The roster's is the era's with the second. Each has the mark, which tells it from other data.
  ERA_SUFFIX = ":era",
  ROSTER_SUFFIX = ":roster",
  QUORUM_SUFFIX = ":quorum", -- after the era's key: a server's record of its quorum
  MARK_FIELD = "leasedog",

  -- These follow the key prefix too. A job's name follows the last.
  HISTORY = "leasedog:tokens:history",
  JOBS = "leasedog:tokens:jobs",
  PERIOD = "leasedog:tokens:period:",

  -- These follow a counter's key that is in the lock's slot. The lock's key follows the last two.
  LINE_INDEX_SUFFIX = ":lines",
  LINE_ORDER_INFIX = ":line:",
  LINE_ENTRIES_INFIX = ":waiting:",
  -- Beside the entries: the field of a holder that came through the line, the watcher, when a gap
  -- ends, until when the keys need no new TTL, the engine that was yielded to, and the asks.
  LINE_HOLDER = "holder",
  LINE_WATCHER = "watcher",
  LINE_GAP = "gap until",
  LINE_FRESH = "renewed until",
  LINE_HEIR = "heir",
  ASK = "?",
  LINE_ENTRY_MS = "15000",

  -- Fields. An owner of ours is "ld:<engine id>:<serial>:<pid>:<host>", with id and serial in hex.
  OWNER = "ld:",
  COOLDOWN_OWNER = "ld:cooldown",
  DETACHED_OWNER = "ld:detached", -- its value is "d<token>.<attempt>", as in the ticket
  WRITER_SUFFIX = ":write",
}

return names
