// The bytes that stand for a cubin or PTX.
#include "core/image.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

namespace sim {
namespace {

constexpr size_t header_bytes = 48; // "cuda-double", C or P, then the arch, size and checksum in hex
constexpr size_t max_body_bytes = size_t{1} << 28;

std::string header(const Image &image, const std::string &body) {
    const uint64_t seed = hash(shim_source(), strlen(shim_source()), static_cast<uint64_t>(image.arch));
    return format("cuda-double %c %04x %012zx %016lx", image.ptx ? 'P' : 'C', image.arch, body.size(),
                  hash(body.data(), body.size(), seed));
}

// A truncated image ends before its header says. The system call copies it without crashing, and without
// the sanitizer's opinion.
bool copy_untrusted(const char *from, size_t bytes, std::string *to) {
    const int file = memory_file("");
    const auto wanted = static_cast<ssize_t>(bytes);
    bool whole = syscall(SYS_write, file, from, bytes) == wanted;
    if (whole) to->resize(bytes);
    whole = whole && pread(file, to->data(), bytes, 0) == wanted;
    close(file);
    return whole;
}

std::string to_letters(const std::string &bytes) {
    std::string text;
    for (const char byte : bytes)
        text += {static_cast<char>('a' + (byte >> 4 & 15)), static_cast<char>('a' + (byte & 15))};
    return text;
}

std::string from_letters(const std::string &text) {
    std::string bytes;
    for (size_t i = 0; i + 1 < text.size(); i += 2)
        bytes += static_cast<char>((text[i] - 'a') * 16 + (text[i + 1] - 'a'));
    return bytes;
}

} // namespace

const char *shim_source() {
    return
#include "shim_text.inc"
        ;
}

std::string encode_image(const Image &image) {
    const std::string body = image.ptx ? to_letters(image.object) + '\0' : image.object;
    return header(image, body) + body;
}

bool decode_image(const void *bytes, Image *image) {
    const auto *start = static_cast<const char *>(bytes);
    std::string head, body;
    char kind = 0;
    unsigned arch = 0;
    size_t size = 0;
    if (!copy_untrusted(start, header_bytes, &head) ||
        sscanf(head.c_str(), "cuda-double %c %4x %12zx", &kind, &arch, &size) != 3 || size > max_body_bytes ||
        !copy_untrusted(start + header_bytes, size, &body))
        return false;
    image->ptx = kind == 'P';
    image->arch = static_cast<int>(arch);
    if (head != header(*image, body)) return false;
    image->object = image->ptx ? from_letters(body) : body;
    return true;
}

int memory_file(const std::string &content) {
    const int file = memfd_create("cuda-double", MFD_CLOEXEC);
    if (file < 0 || write(file, content.data(), content.size()) != static_cast<ssize_t>(content.size()))
        fault("cannot make a file in memory");
    return file;
}

} // namespace sim
