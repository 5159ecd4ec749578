# Usage: test_gpt2_memory.sh ROOT PROGRAM
# Memory is flat over a long run, and ZeRO-3 shares it out.
. "$1/tests/examples/gpt2.sh"

for mode in '' --lazy; do
    # shellcheck disable=SC2086
    train 1 --steps 1000 --layers 1 --width 8 --batch 1 $mode
    [ "$(column peak | sed -n '2p; 1000p' | uniq | wc -l)" -eq 1 ] || fail "the device's memory grows"
    # AddressSanitizer holds freed memory back, and finds leaks itself.
    grep -q __asan_init "$program" ||
        column process | awk 'NR == 10 { early = $1 } END { exit $1 > early + 0.5 }' || fail "the process grows"
done

train 1 --steps 2 --width 128
alone=$(column peak | tail -n 1)
train 4 --steps 2 --width 128 --zero3
column peak | awk -v alone="$alone" 'END { exit $1 >= alone / 2 }' || fail "the peak is not under half of $alone MiB"
