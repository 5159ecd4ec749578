# Usage: test_exports.sh ROOT LIBRARY INCLUDE_FOLDER
# The library exports every function that the headers declare, and no other symbol.
root=$1 library=$2 include=$3
. "$root/tests/support/test.sh"

# This does not go by MTEN_API, so that a declaration which lacks it is noticed.
cat "$include"/meshten/*.h | tr '\n' ' ' | sed -E 's@/\*([^*]|\*+[^*/])*\*+/@@g' >code
grep -oE '\bmten_\w+\(' code | sort -u >functions
grep -oE 'static inline [^(]*\(' code | grep -oE '\w+\(' | sort -u >inline
comm -23 functions inline | tr -d '(' | sort >declared

exits 0 nm --dynamic --defined-only --format=posix "$library"
cut -d ' ' -f 1 out | sort >exported
has exported mten_matmul
exits 0 diff -u declared exported
