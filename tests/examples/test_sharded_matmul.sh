# Usage: test_sharded_matmul.sh ROOT PROGRAM RANKS
# Every preset, and layouts by flag, on sizes that the ranks do not divide.
program=$2 ranks=$3 launch=$1/scripts/launch data=$1/tests/io/data
. "$1/tests/support/test.sh"

exits 0 "$launch" "$ranks" "$program" --size 37x50x2 --repeat 1
has out "device $MTEN_DEVICE, ranks: $ranks" Row-sharded Column-sharded Contraction-sharded 2-D-sharded
has_times out 4 'Check: passed'
has_times out 4 GFLOP/s
has_times out 4 'A: f32[37,50]'

exits 0 "$launch" "$ranks" "$program" --size 48 --dtype bf16 --preset contraction
has out 'A: bf16[48,48] S(1)' 'B: bf16[48,48] S(0)' 'C: bf16[48,48] S(0)' 'Check: passed'
if [ "$ranks" -eq 1 ]; then has out 'Traffic of rank 0: none'; else has out reduce_scatter; fi

# NumPy wrote the inputs and the answer. B is in Fortran order.
exits 0 "$launch" "$ranks" "$program" "$data/a.npy" "$data/b.npy" --mesh "1x$ranks" --place-a 'R,S(1)' \
    --place-b 'S(1),S(0)' --out c.npy
has out 'Check: passed' 'Wrote c.npy'
cmp c.npy "$data/a-times-b.npy" || fail "the product is not NumPy's"
