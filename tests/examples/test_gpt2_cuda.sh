# Usage: test_gpt2_cuda.sh ROOT PROGRAM
# CUDA gives the CPU's losses and text, with every kind of parallelism at once.
. "$1/tests/examples/gpt2.sh"

train_alone --steps 3 --sample 2
same_as_alone 4 --steps 3 --sample 2 --mesh dp=2,tp=2 --zero3 --sequence-parallel
has out 'device cuda'
sample_of_run | cmp -s - sample_alone || fail "the text is not: $(cat sample_alone)"
