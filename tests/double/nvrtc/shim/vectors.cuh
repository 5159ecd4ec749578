// Vector types, such as uint4.

#define CUDA_DOUBLE_VECTORS(T, one, two, three, four, make_two, make_three, make_four)                       \
    struct one {                                                                                             \
        T x;                                                                                                 \
    };                                                                                                       \
    struct alignas(2 * sizeof(T)) two {                                                                      \
        T x, y;                                                                                              \
    };                                                                                                       \
    struct three {                                                                                           \
        T x, y, z;                                                                                           \
    };                                                                                                       \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) four {                                                \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    inline two make_two(T x, T y) {                                                                          \
        return {x, y};                                                                                       \
    }                                                                                                        \
    inline three make_three(T x, T y, T z) {                                                                 \
        return {x, y, z};                                                                                    \
    }                                                                                                        \
    inline four make_four(T x, T y, T z, T w) {                                                              \
        return {x, y, z, w};                                                                                 \
    }
#define CUDA_DOUBLE_VECTOR_FAMILY(T, name)                                                                   \
    CUDA_DOUBLE_VECTORS(T, name##1, name##2, name##3, name##4, make_##name##2, make_##name##3, make_##name##4)
CUDA_DOUBLE_VECTOR_FAMILY(signed char, char)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned char, uchar)
CUDA_DOUBLE_VECTOR_FAMILY(short, short)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned short, ushort)
CUDA_DOUBLE_VECTOR_FAMILY(int, int)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned, uint)
CUDA_DOUBLE_VECTOR_FAMILY(long long, longlong)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned long long, ulonglong)
CUDA_DOUBLE_VECTOR_FAMILY(float, float)
CUDA_DOUBLE_VECTOR_FAMILY(double, double)
typedef uint3 dim3;
