// What every part of the double shares: the one lock, faults and refusals, chance, counters and handles.
// Nothing here throws: AddressSanitizer cannot unwind in a C program that loads libstdc++ with dlopen.
#pragma once

#include "cuda_double.h"

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace sim {

// Held by every entry point for the whole call, except while it sleeps in wait_until.
struct Lock {
    Lock();
    ~Lock();
    Lock(const Lock &) = delete;
    Lock &operator=(const Lock &) = delete;
};

// Tells the sleepers that something has changed. Needs no Lock.
void wake_all();
// Sleeps, with the Lock released, until `ready` holds. With a `what`, too long a wait is a deadlock.
void wait_until(const std::function<bool()> &ready, const std::function<std::string()> &what);
void start_thread(std::function<void()> body);

// State is never destroyed, because the double's threads may still run while the process exits.
template <class T>
T &immortal() {
    static T *const value = new T();
    return *value;
}

std::string format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

// A fault is a mistake that real hardware would punish silently or only sometimes. It ends the process.
constexpr int fault_status = 70;
[[noreturn]] void fault(const std::string &message);

// A refusal is an error that the real library returns too. CUDA_DOUBLE_LOG prints the rule that was broken.
void log_refusal(const char *call, const char *rule);
#define REQUIRE(rule, error)                                                                                 \
    do {                                                                                                     \
        if (!(rule)) return sim::log_refusal(__func__, #rule), (error);                                      \
    } while (0)
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        if (auto status_ = (call)) return status_;                                                           \
    } while (0)

// splitmix64
struct Random {
    uint64_t state;
    uint64_t next() {
        uint64_t z = state += 0x9e3779b97f4a7c15;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
        z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
        return z ^ (z >> 31);
    }
    uint32_t below(size_t limit) {
        return static_cast<uint32_t>(((next() >> 32) * limit) >> 32);
    }
};
Random &chance();

int64_t setting(cuda_double_setting which);
// True when this call is the one that a countdown setting picks.
bool countdown(cuda_double_setting which);
void count(cuda_double_counter which, int64_t change = 1);
void count_stream(cuda_double_counter which, uint64_t stream);

// Fills with a pattern that is a NaN in every float type and no plausible index.
void poison(void *data, size_t bytes);
uint64_t hash(const void *data, size_t bytes, uint64_t seed = 0);

template <class T = char>
T *pointer(uint64_t address) {
    return reinterpret_cast<T *>(address); // NOLINT(performance-no-int-to-ptr): device addresses are integers
}
inline uint64_t address_of(const void *data) {
    return reinterpret_cast<uintptr_t>(data);
}

// Handles are numbers that are never used twice, so that a stale one is always noticed.
uint64_t new_handle();

template <class T>
class Handles {
  public:
    template <class Handle>
    static void add(Handle **handle, std::shared_ptr<T> object) {
        const uint64_t key = new_handle();
        immortal<Handles>().objects[key] = std::move(object);
        *handle = pointer<Handle>(key);
    }
    static std::shared_ptr<T> get(const void *handle) {
        const auto &objects = immortal<Handles>().objects;
        const auto found = objects.find(address_of(handle));
        if (found == objects.end())
            fault(format("stale handle: %s %p was destroyed or never made", T::kind, handle));
        return found->second;
    }
    static void remove(const void *handle) {
        immortal<Handles>().objects.erase(address_of(handle));
    }

  private:
    std::map<uint64_t, std::shared_ptr<T>> objects;
};

} // namespace sim
