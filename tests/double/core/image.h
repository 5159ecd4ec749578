// The bytes that stand for a cubin or PTX: a header with a checksum, then a shared object for the host.
#pragma once

#include "core/base.h"

namespace sim {

struct Image {
    bool ptx = false; // then the bytes are text, and end with a NUL
    int arch = 0;
    std::string object;
};

// The text of nvrtc/shim, joined. An image that was made with another shim counts as damaged.
const char *shim_source();

std::string encode_image(const Image &image);
// False if the bytes are damaged. As for the real driver, only their content says where they end.
bool decode_image(const void *bytes, Image *image);

// A descriptor of a file with this content and no name.
int memory_file(const std::string &content);

} // namespace sim
