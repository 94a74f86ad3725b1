#!/bin/sh
# Usage: unpack-nginx.sh DIRECTORY
#
# Unpacks Debian's nginx, its Lua module and luajit2 for the specs. They cannot be installed: the
# module needs luajit2, and apt would remove the luajit that leasedog is built with.
set -eu

target=$1
packages="nginx libnginx-mod-http-lua libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache
  lua-nginx-redis libluajit2-5.1-2 luajit2 libpcre3 libpcre2-8-0"

work=$target.partial
rm -rf "$work" "$target"
mkdir -p "$work/lists/partial" "$work/root"
trap 'rm -rf "$work"' EXIT

apt_get() {
  (cd "$work" && apt-get -qq -o APT::Sandbox::User=root "$@")
}

echo "Unpacking Debian packages in $target:" $packages
# A missing or stale index is replaced by a private one, which needs no root.
apt_get download $packages 2>/dev/null || {
  private="-o Dir::State::Lists=$work/lists -o Dir::Cache=$work"
  apt_get $private update
  apt_get $private download $packages
}
for package in "$work"/*.deb; do
  dpkg-deb --extract "$package" "$work/root"
done
mkdir "$work/root/libraries"
find "$work/root/lib" "$work/root/usr/lib" -name 'lib*.so.*' -exec cp -P {} "$work/root/libraries" \;
mv "$work/root" "$target"
