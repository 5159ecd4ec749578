# What every shell test starts with: a scratch folder as the working directory, and checks on commands.
# shellcheck shell=sh
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    printf 'FAILED: %s\nafter: %s\n--- stdout\n%s\n--- stderr\n%s\n' "$1" "$ran" "$(cat out)" "$(cat err)" >&2
    exit 1
}

# exits STATUS COMMAND...: runs the command, and keeps what it writes in the files `out` and `err`.
exits() {
    wanted=$1 status=0
    shift
    ran=$*
    "$@" >out 2>err </dev/null || status=$?
    # A sanitizer's exit status is 1, which is also that of a reported failure.
    if grep -q 'Sanitizer\|runtime error' err; then fail "a sanitizer reported a fault"; fi
    [ "$status" -eq "$wanted" ] || fail "the exit status is $status, not $wanted"
}

# has FILE TEXT...
has() {
    file=$1
    shift
    for text in "$@"; do
        grep -qF -- "$text" "$file" || fail "$file lacks: $text"
    done
}

# has_times FILE COUNT TEXT: that many lines contain the text.
has_times() {
    [ "$(grep -cF -- "$3" "$1")" -eq "$2" ] || fail "$1 does not have $2 lines with: $3"
}

# is FILE TEXT
is() {
    [ "$(cat "$1")" = "$2" ] || fail "$1 is not: $2"
}
