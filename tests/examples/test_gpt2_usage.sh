# Usage: test_gpt2_usage.sh ROOT PROGRAM
# Help, and bad input: each failure is reported once, with its cause.
. "$1/tests/examples/gpt2.sh"

exits 0 "$program" --help
has out 'Usage: ' --zero3

# refused STATUS MESSAGE ARGUMENT...
refused() {
    code=$1 message=$2
    shift 2
    exits "$code" "$launch" 2 "$program" "$@"
    has_times err 1 'gpt2: '
    has err "$message"
}
refused 2 'a file to train on must follow'
refused 2 "unknown flag '--mush'" text --mush 2
refused 2 "--batch is a count from 1 to 2^30, not '0'" text --batch 0
refused 2 "--budget is bytes, with K, M or G, not '2T'" text --budget 2T
refused 1 'are named dp and tp' text --mesh 2
refused 1 '--zero3 needs a mesh with a dp axis' text --mesh tp=2 --zero3
refused 1 'cannot read missing: No such file' missing
refused 1 'but a batch needs 64001' text --batch 1000
refused 1 'the heads must divide the width' text --heads 3
refused 1 'nowhere' text --resume nowhere
refused 1 'cannot write in nowhere: No such file' text --save nowhere/run
refused 1 'cannot write in nowhere: No such file' text --dump nowhere
