// Messages between the processes of a job. The thread that reads them never takes the Lock, so a sender may
// block while it holds its own.
#include "nccl/wire.h"

#include <poll.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace sim {
namespace {

pthread_mutex_t inbox_lock = PTHREAD_MUTEX_INITIALIZER;
struct Inbox : std::vector<Message> {};
struct Connections : std::map<uint64_t, int> {};

// A socket that `attach`, which is bind or connect, has tied to the address; or -1.
int open_socket(uint64_t address, int (*attach)(int, const sockaddr *, socklen_t)) {
    sockaddr_un name = {};
    name.sun_family = AF_UNIX;
    const int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "cuda-double-%016lx", address);
    const int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (file < 0) fault(format("cannot open a socket: %s", strerror(errno)));
    const auto bytes =
        static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + static_cast<size_t>(length));
    if (attach(file, reinterpret_cast<sockaddr *>(&name), bytes) == 0) return file;
    close(file);
    return -1;
}

// False once the other end has gone.
template <class Byte, class Move>
bool move_all(int file, Byte *data, size_t bytes, Move move) {
    while (bytes > 0) {
        const ssize_t moved = move(file, data, bytes, MSG_NOSIGNAL);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return false;
        data += moved;
        bytes -= static_cast<size_t>(moved);
    }
    return true;
}

bool read_message(int file) {
    Message message;
    if (!move_all(file, reinterpret_cast<char *>(&message.header), sizeof message.header, recv)) return false;
    message.payload.resize(message.header.bytes);
    if (!move_all(file, message.payload.data(), message.payload.size(), recv)) return false;
    pthread_mutex_lock(&inbox_lock);
    immortal<Inbox>().push_back(std::move(message));
    pthread_mutex_unlock(&inbox_lock);
    wake_all();
    return true;
}

// An abstract socket has no file permissions, so other users are turned away here.
int accept_own(int listener) {
    const int file = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    ucred peer = {};
    socklen_t bytes = sizeof peer;
    if (file < 0 || (getsockopt(file, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0 && peer.uid == geteuid()))
        return file;
    close(file);
    return -1;
}

void read_messages(int listener) {
    std::vector<pollfd> files = {{listener, POLLIN, 0}};
    for (;;) {
        if (::poll(files.data(), files.size(), -1) <= 0) continue;
        for (size_t i = files.size() - 1; i > 0; i--) {
            if (!files[i].revents || read_message(files[i].fd)) continue;
            close(files[i].fd);
            files.erase(files.begin() + static_cast<ptrdiff_t>(i));
        }
        const int file = files[0].revents ? accept_own(listener) : -1;
        if (file >= 0) files.push_back({file, POLLIN, 0});
    }
}

bool handle_messages() {
    Inbox messages;
    pthread_mutex_lock(&inbox_lock);
    messages.swap(immortal<Inbox>());
    pthread_mutex_unlock(&inbox_lock);
    for (Message &message : messages)
        receive(message);
    progress();
    if (!messages.empty()) wake_all();
    return false; // there is always more to wait for
}

uint64_t start_wire() {
    const uint64_t address = fresh_id();
    const int listener = open_socket(address, bind);
    if (listener < 0 || listen(listener, SOMAXCONN))
        fault(format("cannot listen for peers: %s", strerror(errno)));
    start_thread([listener] { read_messages(listener); });
    start_thread([] {
        const Lock lock;
        wait_until(handle_messages, nullptr);
    });
    return address;
}

} // namespace

uint64_t fresh_id() {
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) != sizeof id) fault("cannot get random bytes");
    return id;
}

uint64_t wire_address() {
    static const uint64_t address = start_wire();
    return address;
}

// A message to a process that has gone is lost, and whatever needs an answer hangs, as it would in NCCL.
void wire_send(uint64_t address, Header header, const void *payload, size_t bytes) {
    const auto *data = static_cast<const char *>(payload);
    header.bytes = bytes;
    if (address == wire_address()) {
        Message message = {header, std::string(data, data + bytes)};
        receive(message);
        wake_all();
        return;
    }
    const auto [entry, first] = immortal<Connections>().try_emplace(address, -1);
    if (first) entry->second = open_socket(address, connect);
    if (move_all(entry->second, reinterpret_cast<const char *>(&header), sizeof header, send))
        move_all(entry->second, data, bytes, send);
}

} // namespace sim
