#!/bin/sh
# Installs Redis unless a server is on PATH, from the first package manager that is there.
set -eu

if command -v redis-server >/dev/null || command -v valkey-server >/dev/null; then
    exit 0
fi

say() { echo "No redis-server on PATH. Installing $1." >&2; }

from_apt() {
    say "Debian's redis-server package with apt-get"
    $1 apt-get update -qq
    $1 env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq redis-server >/dev/null
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    from_apt ""
elif command -v brew >/dev/null; then
    say "Homebrew's redis"
    brew install redis
elif [ -n "$conda" ]; then
    say "conda-forge's redis-server in .tools"
    "$conda" create --yes --quiet --prefix "$PWD/.tools" --override-channels -c conda-forge redis-server
elif command -v apt-get >/dev/null && command -v sudo >/dev/null; then
    from_apt sudo
else
    echo "No redis-server on PATH, and no apt-get, brew or conda to install it with." >&2
    echo "Install Redis 7 or later, or Valkey, and run make again." >&2
    exit 1
fi
