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
  "$(conda_tool)" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}
