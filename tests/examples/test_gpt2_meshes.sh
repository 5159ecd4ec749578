# Usage: test_gpt2_meshes.sh ROOT PROGRAM
# A layout changes neither the losses nor the sampled text, and a run repeats to the bit.
. "$1/tests/examples/gpt2.sh"

# The text outgrows the model's 10 positions, so the cache starts again on the way.
sampling='--sample 12'
same_run() {
    # shellcheck disable=SC2086
    same_as_alone "$@" $sampling
    sample_of_run | cmp -s - sample_alone || fail "the text is not: $(cat sample_alone)"
}

# shellcheck disable=SC2086
train_alone $sampling
awk 'NR == 1 { first = $1 } END { exit !(NR == 6 && first > 5.4 && $1 < first - 1) }' losses_alone ||
    fail "the loss does not fall from about log(256)"

same_run 2 --mesh dp=2
same_run 3 --mesh dp=3 --zero3
same_run 2 --mesh tp=2
same_run 3 --mesh tp=3 --sequence-parallel --recompute
same_run 4 --mesh dp=2,tp=2 --save first
same_run 4 --mesh tp=2,dp=2 --zero3 --sequence-parallel --lazy

train 4 --mesh dp=2,tp=2 --save second
diff -r first second >/dev/null || fail "the same run gave other bits"

same_as_alone 1 --batch 2 --micro-batches 2

# Half of what the run takes when it is left alone.
train 2 --mesh tp=2
budget=$(column peak | awk 'END { printf "%d", $1 * 1024 / 2 }')
same_as_alone 2 --mesh tp=2 --budget "${budget}K"
has_times out 6 ' evictions'
column peak | awk -v budget="$budget" '$1 > budget / 1024 + 0.005 { exit 1 }' || fail "the peak is above ${budget}K"

# bf16 has 8 bits.
train 2 --mesh dp=2 --zero3 --dtype bf16
column loss >losses
agree losses_alone losses 0.02
if cmp -s losses losses_alone; then fail "bf16 changed nothing"; fi
