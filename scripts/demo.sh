#!/usr/bin/env bash
# make demo: workers share one lock on a private Redis. usage: demo.sh PATH_TO_LEASEDOG
set -euo pipefail

leasedog=$1
lease_ms=1000
dir=$(mktemp -d)
export LEASEDOG_URL="unix://$dir/redis.sock" LC_ALL=C
unset LEASEDOG_POLICY

bold='' faint='' green='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then
  bold=$'\e[1m' faint=$'\e[2m' green=$'\e[32m' plain=$'\e[0m'
fi

stop_everything() {
  local pid
  for pid in $(jobs -p); do kill "$pid" 2>/dev/null || true; done
  wait 2>/dev/null
  rm -rf "$dir"
}
trap stop_everything EXIT

now_ms() { echo $((${EPOCHREALTIME/./} / 1000)); }
redis() { redis-cli -s "$dir/redis.sock" "$@"; }
heading() { printf '\n%s%s%s\n' "$bold" "$1" "$plain"; }

say() {
  local elapsed_ms=$(($(now_ms) - started_ms))
  printf '%s%3d.%02d s%s  %s\n' "$faint" $((elapsed_ms / 1000)) $((elapsed_ms % 1000 / 10)) "$plain" "$1"
}

# Runs the command until it succeeds, for about ten seconds at most.
await() {
  for _ in {1..1000}; do
    "$@" >/dev/null 2>&1 && return
    sleep 0.01
  done
  echo "The demo gave up waiting for: $*" >&2
  cat "$dir"/*.log >&2
  exit 1
}

# Starts a worker that notes when it starts and ends. usage: start_worker NAME SECONDS
start_worker() {
  # shellcheck disable=SC2016
  local work='echo "${EPOCHREALTIME/./} $LEASEDOG_TOKEN" >"$1.start"; sleep "$2"
    echo "${EPOCHREALTIME/./}" >"$1.end"'
  "$leasedog" run --watchdog "${lease_ms}ms" report -- bash -c "$work" - "$dir/$1" "$2" \
    2>"$dir/$1.log" &
}

# Sets start_us and token.
await_grant() {
  await test -s "$dir/$1.start"
  read -r start_us token <"$dir/$1.start"
}

# Draws the lease that Redis has left, until the file exists. usage: watch_lease FILE REMARK
watch_lease() {
  local left_ms previous_ms=$lease_ms bar remark
  for _ in {1..100}; do
    sleep 0.1
    left_ms=$(redis PTTL report)
    [[ -e $dir/$1 ]] && return
    ((left_ms >= 0)) || continue
    printf -v bar '%*s' $((left_ms * 30 / lease_ms)) ''
    remark=$2
    ((left_ms <= previous_ms)) || remark="$2; lease renewed"
    say "$(printf '%s[%-30s]%s %4d ms  %s' "$green" "${bar// /#}" "$plain" "$left_ms" "$faint$remark$plain")"
    previous_ms=$left_ms
  done
}

# Sets redis_pid.
start_redis() {
  redis-server --port 0 --unixsocket "$dir/redis.sock" --dir "$dir" --save '' >>"$dir/redis.log" &
  redis_pid=$!
  await redis PING
}

start_redis
# An empty server may have just crashed, so leasedog would wait 1.5 s for holders. This one is new.
"$leasedog" gate --open --force >/dev/null
started_ms=$(now_ms)
echo "Several workers want the lock \"report\" on a private Redis. Each runs:"
echo "  leasedog run --watchdog 1s report -- ./work"

heading "1. The watchdog keeps a 1 s lease alive through 3.5 s of work"
start_worker A 3.5
await_grant A
say "A has the lock, with fencing token $token"
start_worker B 60
holder=$!
say "B asks for it too, and waits"
watch_lease A.end "A works, B waits"

heading "2. A release wakes the waiter"
await_grant B
gap_us=$((start_us - $(<"$dir/A.end")))
say "A is done. B started $((gap_us / 1000)).$((gap_us % 1000 / 100)) ms later, with the higher token $token"
start_worker C 0
say "C asks for it, and waits"
sleep 1.5

heading "3. A crashed holder's lock comes free"
disown "$holder"
kill -KILL "$holder"
killed_ms=$(now_ms)
say "kill -9 of B's leasedog: it cannot release, and its guardian ends its work"
watch_lease C.start "nobody renews"
await_grant C
say "C has the lock, $((start_us / 1000 - killed_ms)) ms after the crash, with token $token"
wait $!

lease_ms=4000
heading "4. Redis crashes, and the job carries on (with a 4 s lease)"
start_worker D 2.5
holder=$!
await_grant D
say "D has the lock, with token $token"
start_worker E 0
rival=$!
say "E asks for it, and waits"
sleep 0.3
disown "$redis_pid"
kill -KILL "$redis_pid"
say "kill -9 of Redis, which has saved nothing"
await test ! -e "/proc/$redis_pid"
start_redis
say "Redis is back, empty, and grants nothing until the holders have spoken"
await grep -q 'is restored' "$dir/D.log"
say "D has put its lock back, with token $("$leasedog" status report | sed -n 's/^  token  *//p')"
wait "$holder"
say "D is done, and was never interrupted"
await_grant E
say "E started $(((start_us - $(<"$dir/D.end")) / 1000)) ms after that, with token $token"
wait "$rival"

heading "Now on your own Redis:"
echo "  $leasedog run --url redis://HOST:6379 NAME -- COMMAND"
