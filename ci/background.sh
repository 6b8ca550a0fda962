# shellcheck shell=bash
# Runs commands on CPU time that nothing else wants, for the scripts that source this.

background_jobs=()
# Each job is a process group, so that its children end with it.
trap 'jobs -pr | while read -r job; do kill -- "-$job" 2>/dev/null || true; done' EXIT
trap 'exit 1' USR1

# Starts a command, whose output is printed in one piece when it ends. If the command fails, the calling script
# fails as soon as its own current command has ended.
in_background() {
    set -m
    {
        output=$(chrt --idle 0 "$@" 2>&1 </dev/null) && status=0 || status=$?
        printf '%s\n' "$output" "'$*' has ended in the background, with status $status"
        [ "$status" = 0 ] || kill -USR1 $$
        exit "$status"
    } &
    set +m
    background_jobs+=($!)
}

await_background() {
    local job
    for job in "${background_jobs[@]}"; do wait "$job"; done
}
