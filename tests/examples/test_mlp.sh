# Usage: test_mlp.sh ROOT PROGRAM
# It learns, with the same losses on one rank and on three, and it is short enough for the README.
program=$2 launch=$1/scripts/launch source=$1/examples/mlp/main.c
. "$1/tests/support/test.sh"

exits 0 "$program"
mv out alone
exits 0 "$launch" 3 "$program"
paste alone out | awk '
    NR == 1 { first = $4 }
    !($4 ~ /^[0-9.]+$/ && $8 ~ /^[0-9.]+$/ && ($4 - $8) ^ 2 <= 1e-5 ^ 2) { wrong = 1 }
    { last = $4 }
    END { exit wrong || NR != 5 || last > first / 5 }' || fail "the losses are not those of one rank: $(cat alone)"
[ "$(wc -l <"$source")" -lt 80 ] || fail "the source has 80 lines or more"
