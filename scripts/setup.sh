# Set-up that the scripts share. Source it; each function does nothing when all is there.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TOOLS=$HOME/.cache/gdbprof-tests
PATH=$PWD/.venv/bin:$PATH:$HOME/.cargo/bin
jobs_started=()

say() { echo "==> $*" >&2; }
fail() { echo "Error: $*" >&2; exit 1; }
has() { command -v "$1" > /dev/null; }

in_background() {
    "$@" &
    jobs_started+=($!)
}

await_background() {
    local job failed=
    for job in "${jobs_started[@]}"; do wait "$job" || failed=yes; done
    jobs_started=()
    [[ -z $failed ]] || fail "the set-up did not finish; see above."
}

# Run a command, and show its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 < /dev/null) || { echo "$output" >&2; fail "\`$*\` failed."; }
}

# Each argument is PACKAGE, or COMMAND:PACKAGE if that command from anywhere will do.
need_packages() {
    local wanted missing=() sudo=()
    for wanted in "$@"; do
        if [[ $wanted == *:* ]]; then
            has "${wanted%:*}" || missing+=("${wanted#*:}")
        elif [[ $(dpkg-query -Wf '${db:Status-Status}' "$wanted" 2> /dev/null) != installed ]]; then
            missing+=("$wanted")
        fi
    done
    ((${#missing[@]})) || return 0
    has apt-get || fail "install your system's equivalents of these: ${missing[*]}"
    say "Installing ${missing[*]}"
    if ((EUID)); then
        sudo=(sudo)
        sudo true || fail "have an administrator run: apt-get install ${missing[*]}"
    fi
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    "${apt[@]}" -qq update > /dev/null || true # one unreachable source need not matter
    quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# A Python that can run gdbprof, make a venv and compile an extension.
controller() {
    local python check='import ensurepip, os, sqlite3, sys, sysconfig
assert sys.version_info >= (3, 10) and os.path.exists(sysconfig.get_path("include") + "/Python.h")'
    for python in ${PYTHON:-python3 /usr/bin/python3 python3.1{4,3,2,1,0}}; do
        "$python" -c "$check" 2> /dev/null && echo "$python" && return
    done
    return 1
}

need_controller() {
    [[ -x .venv/bin/pip ]] || controller > /dev/null || need_packages python3-venv python3-dev
}

# Make .venv with gdbprof in it, and with the extras that are named.
need_venv() {
    local stamp python
    stamp=.venv/.installed-$(cat pyproject.toml setup.py gdbprof/engines/capture/*.[ch] | cksum | cut -d' ' -f1)
    [[ -e $stamp-test || -e $stamp-${1:-} ]] && return
    say "Installing gdbprof into .venv"
    if [[ ! -x .venv/bin/pip ]]; then
        python=$(controller) || fail "gdbprof needs Python 3.10 or later; name one in PYTHON."
        "$python" -m venv .venv
    fi
    quietly .venv/bin/python -m pip install --editable ".${1:+[$1]}"
    touch "$stamp-${1:-}"
}

# An environment under $TOOLS: its name, then its packages from conda-forge.
need_conda() {
    local prefix=$TOOLS/$1 client
    shift
    [[ -s $prefix/conda-meta/history ]] && return
    client=$(type -P micromamba mamba conda | head -n 1) || true
    [[ $client ]] || fail "the tests get $* from conda-forge. Install micromamba, mamba or conda" \
        "(Miniforge has the last two), put it on PATH, and run this again."
    say "Installing $* from conda-forge"
    rm -rf "$prefix"
    ( quietly "$client" create -y -p "$prefix" --override-channels -c conda-forge "$@" ) ||
        { rm -rf "$prefix"; return 1; }
}

need_python() {
    local package=python
    compgen -G "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1.*/bin/python" > /dev/null && return
    [[ $1 == *t ]] && package=python-freethreading
    need_conda "python-$1" "$package=${1%t}" pip
}
