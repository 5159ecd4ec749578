// What the double finds in a module: how to call each kernel, and where its memory lies.

namespace cuda_double {

struct KernelInfo {
    void (*run)(void **);
    const unsigned *sizes, *alignments;
    unsigned parameters, max_threads, shared_bytes;
};

template <auto kernel>
struct Entry;
template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
    static constexpr unsigned count = sizeof...(Parameters);
    static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0},
                              alignments[] = {alignof(Parameters)..., 0};
    template <int... i>
    __attribute__((no_sanitize("thread", "undefined"))) static void run(void **arguments) {
        kernel(*(Parameters *)arguments[i]...);
    }
    static constexpr KernelInfo info(unsigned max_threads, unsigned shared_bytes) {
        return {run<__integer_pack(count)...>, sizes, alignments, count, max_threads, shared_bytes};
    }
};

} // namespace cuda_double

#define CUDA_DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
CUDA_DOUBLE_EXPORT char *const cuda_double_bounds[] = {__ehdr_start, __bss_start, _end};
