# What the tests of gpt2 share. They are called as SCRIPT ROOT PROGRAM.
# shellcheck shell=sh
program=$2 launch=$1/scripts/launch
. "$1/tests/support/test.sh"

seq 1 7 3000 | sed 's/.*/line & of the text/' >text

# Three ranks cut this model's batch, its rows, its heads and its vocabulary unevenly.
tiny='text --layers 2 --heads 4 --width 32 --batch 4 --sequence 10 --steps 6 --warmup 3 --learning-rate 0.01'

# train RANKS FLAG...
train() {
    ranks=$1
    shift
    # shellcheck disable=SC2086
    set -- "$program" $tiny "$@"
    if [ "$ranks" -gt 1 ]; then set -- "$launch" "$ranks" "$@"; fi
    exits 0 "$@"
}

# column NAME: that figure of each step of the last run.
column() {
    awk -v name="$1" '$1 == "step" { for (i = 1; i < NF; i++) if ($i == name) print $(i + 1) }' out
}

# agree FILE FILE TOLERANCE: they hold as many numbers, and not none.
agree() {
    paste "$1" "$2" | awk -v limit="$3" '
        !($1 ~ /^[0-9.]+$/ && $2 ~ /^[0-9.]+$/ && ($1 - $2) ^ 2 <= limit ^ 2) { wrong = 1 }
        END { exit wrong || NR == 0 }' || fail "these differ by more than $3: $(paste "$1" "$2")"
}

sample_of_run() {
    LC_ALL=C sed '1d; /^step /d; /^Saved /d' out
}

# Keeps the figures of one rank on the CPU, to compare others with.
train_alone() {
    train 1 --device cpu "$@"
    column loss >losses_alone
    column norm >norms_alone
    sample_of_run >sample_alone
}

# AdamW hides a wrong scale of the gradients from the loss, so their norm is compared too.
same_as_alone() {
    train "$@"
    column loss >losses
    column norm >norms
    agree losses_alone losses 1e-4
    agree norms_alone norms 1e-3
}
