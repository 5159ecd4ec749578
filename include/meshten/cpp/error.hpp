/* The exception for every failure. Like all of this folder, it comes with meshten.hpp. */
#ifndef MESHTEN_CPP_ERROR_HPP
#define MESHTEN_CPP_ERROR_HPP

#include <meshten/status.h>

#include <stdexcept>
#include <string>

namespace meshten {

/* `what` is the library's message. The status says whether the context goes on; see status.h. */
class Error : public std::runtime_error {
  public:
    Error(mten_status status, const std::string &message) : std::runtime_error(message), status_(status) {}

    mten_status status() const noexcept {
        return status_;
    }

  private:
    mten_status status_;
};

namespace detail {

[[noreturn]] inline void refuse(const std::string &message) {
    throw Error(MTEN_ERROR_ARGUMENT, message);
}

} // namespace detail

} // namespace meshten

#endif
