# shellcheck shell=bash
# Runs `manyrail bench` inside ci/softroce-vm. Source it in place of checks.sh.
# shellcheck source=checks.sh
. "$(dirname "$0")/checks.sh"

manyrail=(manyrail)
result=$scratch/result # the caller's JSON
log=$scratch/log       # both ends' messages

# serve RAILS: starts the listener, whose process is then $listener. Empty RAILS names none.
serve() {
    env ${1:+"FI_OFI_MRAIL_ADDR=$1"} "${manyrail[@]}" bench --listen >/dev/null 2>>"$log" &
    listener=$!
}

# call RAILS [OPTION...]
call() {
    env ${1:+"FI_OFI_MRAIL_ADDR=$1"} "${manyrail[@]}" bench 127.0.0.1 --json "${@:2}" >"$result" 2>>"$log"
}

# bench CALLER_RAILS LISTENER_RAILS [OPTION...]: fails unless every byte was verified.
bench() {
    : >"$log"
    serve "$2"
    { call "$1" "${@:3}" && wait "$listener"; } || fail "bench $*: $(<"$log")"
    holds "$result" '.results | length > 0 and all(.verified)'
}
