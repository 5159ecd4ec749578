# Usage: test_sharded_matmul_usage.sh ROOT PROGRAM
# Help, and bad input: each failure is reported once, with its cause.
program=$2 launch=$1/scripts/launch data=$1/tests/io/data
. "$1/tests/support/test.sh"

exits 0 "$program" --help
has out 'Usage: ' --preset
exits 0 "$launch" 2 "$program" --size 0x3x4 --preset row --dtype f64 --device cpu
has out 'Check: passed'
exits 0 "$launch" 2 "$program" --size 5 --place-b 'R,S(1)'
has out 'A: f32[5,5] R,R' 'B: f32[5,5] R,S(1)' 'Check: passed'

# refused STATUS MESSAGE ARGUMENT...
refused() {
    code=$1 message=$2
    shift 2
    exits "$code" "$launch" 2 "$program" "$@"
    has_times err 1 'sharded_matmul: '
    has err "$message"
}
refused 2 "unknown flag '--mush'" --mush 2
refused 2 "--size is N or MxKxN, not '4x4'" --size 4x4
refused 2 "--dtype is f64, f32, bf16 or f16, not 'i32'" --dtype i32
refused 2 'a second file must follow' a.npy
refused 1 '4 ranks' --mesh 2x2 --size 4
refused 1 'randn(seed=1): the placement of axis 0: dim 2' --place-a 'S(2)' --size 4
refused 1 'cannot open missing.npy' missing.npy "$data/b.npy"
refused 1 '[5,7]' "$data/a.npy" "$data/a.npy"
refused 1 'must hold a matrix' "$data/f32.npy" "$data/a.npy"
refused 1 'cannot write missing/c.npy' --size 4 --preset row --out missing/c.npy
