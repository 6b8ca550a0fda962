#!/usr/bin/env bash
# Follows a tutorial from its step 1 on, in the current folder, and fails if the page shows other output than its
# commands print. allfold must be installed as the page says.
#
#   a block after a line that ends in `FILE`:    is written to FILE
#   a block of sh                                is run, and must succeed
#   a block of console                           has its "$ " lines run, which must print its other lines
set -euo pipefail
page=$(realpath "$1")
printed=$(mktemp)
trap 'rm "$printed"' EXIT

# Ranks print in any order, and any of several failing ranks may be the first that the launcher sees.
normalise() { sed -E 's/^allfold: rank [0-9]+ exited/allfold: rank N exited/' | sort; }

compared=0
follow() {
    local introduction=$1 language=$2 block=$3
    if [[ $introduction =~ \`([^\`]+)\`:$ ]]; then
        printf %s "$block" >"${BASH_REMATCH[1]}"
    elif [ "$language" = sh ]; then
        eval "$block"
    elif [ "$language" = console ]; then
        (eval "$(sed -n 's/^\$ //p' <<<"$block")") >"$printed" 2>&1 || true
        printf %s "$block" | sed '/^\$ /d' | normalise |
            diff -U 99 --label "$page" --label printed - <(normalise <"$printed") >&2
        compared=$((compared + 1))
    else
        echo "$page: a block of $language is neither a file nor a command" >&2
        exit 1
    fi
}

while IFS= read -r line <&3; do
    if [[ $line = '```'* ]]; then
        block=
        while IFS= read -r code <&3 && [ "$code" != '```' ]; do block+=$code$'\n'; done
        follow "$introduction" "${line:3}" "$block"
        introduction=
    elif [ -n "$line" ]; then
        introduction=$line
    fi
done 3< <(sed -n '/^## 1\. /,$p' "$page")
[ $compared -gt 0 ] || { echo "$page shows no output after a heading '## 1. '" >&2; exit 1; }
