# Usage: test_example.sh ROOT OFFLOAD MESHTEN
# examples/offload and `meshten run --budget`, and that a spill file vanishes however its process ends.
offload=$2 meshten=$3
. "$1/tests/support/test.sh"

exits 0 "$offload" 3
has out '2097152 bytes of weights under a budget of 524288'
awk 'NR > 2 && $3 <= 524288 && $4 > 0 { print $1, $2 }' out >norms
[ "$(wc -l <norms)" -eq 3 ] || fail "a step passed the budget, or evicted nothing"
exits 2 "$offload" none

mkdir spill
export MTEN_HOST_BYTES=64K MTEN_SPILL_DIR="$PWD/spill"
exits 0 env MTEN_LAZY=1 "$offload" 3
awk 'NR > 2 { print $1, $2 }' out | cmp -s - norms || fail "lazy mode and the spill file changed the norms"
[ -z "$(ls -A spill)" ] || fail "a spill file is left"

# The job is killed once its file has something in it. The setting spares Open MPI a daemon, which would outlive it.
OMPI_MCA_ess_singleton_isolated=1 TMPDIR=$PWD "$offload" 1000000000 >/dev/null 2>&1 &
job=$! file=
for _ in $(seq 600); do
    file=$(find "/proc/$job/fd" -lname "$(pwd -P)/spill/*" 2>/dev/null) || true
    if [ -s "$file" ]; then break; fi
    file=
    sleep 0.1
done
kill -KILL "$job"
wait "$job" || true
[ -n "$file" ] || fail "the job never wrote to a spill file"
[ -z "$(ls -A spill)" ] || fail "a spill file is left after SIGKILL"
unset MTEN_HOST_BYTES MTEN_SPILL_DIR

cat >sums.jsonl <<'END'
{"op":"mesh","out":"m","shape":[-1]}
{"op":"tensor","out":"a","mesh":"m","dtype":"f32","shape":[2],"placements":"R","data":[1,2]}
{"op":"add","out":"b","in":["a","a"]}
{"op":"add","out":"c","in":["b","b"]}
{"op":"add","out":"d","in":["c","a"]}
{"op":"print","in":["d"]}
END
head -n 2 sums.jsonl >small.jsonl
echo '{"op":"print","in":["a"]}' >>small.jsonl
exits 0 "$meshten" run --budget 768 --stats sums.jsonl
has out '"data":[5,10]' '"device_bytes_peak":768,"evictions":1'
exits 1 "$meshten" run --budget 512 sums.jsonl small.jsonl
has out '"line":5' '768 bytes are needed on the device at once, and the budget (MTEN_BUDGET) is 512' '"data":[1,2]'
exits 2 "$meshten" run --budget lots sums.jsonl
