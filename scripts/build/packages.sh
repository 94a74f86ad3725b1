#!/bin/sh
# Usage: packages.sh check|install LIST...
#
# A list, packages/LIST.txt, has one Debian package a line. After it may stand a probe that finds
# the same thing when it came from elsewhere: command:NAME, header:FILE, pkg-config:NAME or
# lua:MODULE. `check` names what is missing; `install` installs it where apt is at hand.
set -eu

action=$1
shift
lists_dir=$(dirname "$0")/packages

has() {
  command -v "$1" >/dev/null
}

passes() {
  subject=${1#*:}
  case $1 in
  command:*) has "$subject" ;;
  header:*) echo "#include <$subject>" | ${CC:-cc} ${CPPFLAGS:-} -E - ;;
  pkg-config:*) ${PKG_CONFIG:-pkg-config} --exists "$subject" ;;
  lua:*) ${LUAJIT:-luajit} -e "require '$subject'" ;;
  *) ! has dpkg-query ;; # With no probe and no dpkg, whatever needs it will say so.
  esac >/dev/null 2>&1 </dev/null
}

# Prints the lines of the lists whose package is missing.
find_missing() {
  wanted=$(for list; do cat "$lists_dir/$list.txt"; done)
  installed=$(dpkg-query -W -f '${db:Status-Status}:${Package} ' \
    $(echo "$wanted" | cut -d ' ' -f 1) 2>/dev/null || true)
  echo "$wanted" | while read -r package probe; do
    case " $installed" in
    *" installed:$package "*) ;;
    *) passes "$probe" || echo "$package${probe:+ ($probe)}" ;;
    esac
  done
}

give_up() {
  echo "leasedog needs these, given by their Debian package names:"
  echo "$missing" | sed 's/^/  /; s/:/ /'
  echo "$1"
  exit 1
} >&2

missing=$(find_missing "$@")
[ -n "$missing" ] || exit 0
packages=$(echo $(echo "$missing" | cut -d ' ' -f 1))

has apt-get || give_up "Install their equivalents with this system's package manager."
by_hand="As root, run: apt-get update && apt-get install $packages"
[ "$action" = install ] || give_up "\`make demo\` and \`make test\` install them. Or: $by_hand"

sudo=
if [ "$(id -u)" != 0 ]; then
  has sudo || give_up "There is no sudo here. $by_hand"
  sudo=sudo
fi

apt_get() {
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >/dev/null
}

echo "Installing Debian packages${sudo:+ with sudo}: $packages"
apt_get update || echo "The package index could not be updated; trying the one at hand." >&2
apt_get install -y --no-install-recommends --no-remove $packages || give_up "That failed. $by_hand"
