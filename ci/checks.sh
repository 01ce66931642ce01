# shellcheck shell=bash
# What the area scripts that drive the command share. Source it.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
PATH=$PWD/target/debug:$PATH
unset "${!MANYRAIL_@}" "${!FI_@}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# holds FILE [JQ OPTION...] FILTER: fails unless the filter is true of the JSON in the file.
holds() {
    [[ -s $1 ]] || fail "$1 is empty"
    jq -e "${@:2}" "$1" >/dev/null || { cat "$1" >&2; fail "${*: -1}"; }
}

# eventually COMMAND...: tries the command until it succeeds, for up to 30 s.
eventually() {
    local deadline=$((SECONDS + 30))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never true: $*"
        sleep 0.1
    done
}

# between_hosts FUNCTION ARG...: runs one of the script's functions inside `ci/two-hosts ARG...`.
# The script must begin its work with `[[ ${1-} != --case ]] || { "$2"; exit; }`.
between_hosts() {
    echo "-- $1" >&2
    timeout -k 2 120 ci/two-hosts "${@:2}" -- "ci/${0##*/}" --case "$1"
}
