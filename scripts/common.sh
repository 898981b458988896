# shellcheck shell=bash
# Sourced by the other scripts, which then run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CGO_ENABLED=1
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/warprail

say() { printf '== %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

# sources lists the project's files that pass the given tests of find, each ended by a NUL.
sources() {
  find . \( -path './.*' -o -path ./build -o -path ./bin \) -prune -o -type f \( "$@" \) -print0
}

project_version() {
  sed -nE 's/^#define WARPRAIL_VERSION_(MAJOR|MINOR|PATCH) //p' c/include/warprail/version.h | paste -sd.
}

# The number in the C library's soname. It changes only when programs linked earlier would break.
# shellcheck disable=SC2034
abi_version=0

# Matches the C library's package, which is slow to compile, and is tested as a shared library.
# shellcheck disable=SC2034
c_library='/cmd/libwarprail$'

conda_tool() { type -P micromamba || type -P mamba || type -P conda; }

# conda_has PREFIX PACKAGE... says whether an install is complete. conda_install makes it anew.
conda_has() {
  local package
  for package in "${@:2}"; do
    [[ -n $(find "$1/conda-meta" -name "${package%=*}-[0-9]*.json" 2>/dev/null) ]] || return
  done
}

conda_install() {
  say "installing from conda-forge into $1: ${*:2}"
  rm -rf "$1"
  mkdir -p "$cache"
  flock "$cache/conda.lock" "$(conda_tool)" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# The C flags under which a warning is an error. Go keeps a separate build for each set of flags.
# shellcheck disable=SC2034
strict_cflags='-O2 -Wall -Wextra -Werror -Wno-unused-parameter'

# The Go compiler's flags for code that runs briefly or never.
# shellcheck disable=SC2034
unoptimized='-N -l -dwarf=false'

# aside COMMAND... starts work that only computes, on whatever CPU time the caller leaves unused.
# It may be starved for minutes, so it must have no short time limit. Call it once, and then rejoin,
# which prints its output and returns its status.
aside() {
  aside_log=$(mktemp)
  set -m # in a process group of its own, which ends with the caller
  (
    chrt --idle --pid 0 "$BASHPID" || say "going on at the usual priority"
    "$@"
  ) </dev/null &>"$aside_log" &
  aside_pid=$!
  set +m
  trap 'kill -- "-$aside_pid" 2>/dev/null || true; rm -f "$aside_log"' EXIT
}

rejoin() {
  local status=0
  wait "$aside_pid" || status=$?
  trap - EXIT
  cat "$aside_log"
  rm "$aside_log"
  return "$status"
}
