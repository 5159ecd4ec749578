// Messages between the processes of a job, over Unix sockets in the abstract namespace, which leave no file.
#pragma once

#include "core/base.h"

namespace sim {

// The arguments of one NCCL call that must agree across ranks.
enum class Verb { send, recv, all_reduce, all_gather, reduce_scatter, broadcast, reduce, all_to_all };
struct Call {
    uint64_t count = 0;
    Verb verb = Verb::send;
    int type = 0, op = 0, root = 0;
};

enum class Topic { join, roster, queued, started };

struct Header {
    uint64_t comm = 0, number = 0, launch = 0, bytes = 0;
    Call call;
    Topic topic = Topic::join;
    int from = 0, to = 0, unused = 0;
};

struct Message {
    Header header;
    std::string payload;
};

// This process's address. The first call starts a thread that calls `receive` for each message and then
// `progress`, with the Lock held.
uint64_t wire_address();
void wire_send(uint64_t address, Header header, const void *payload, size_t bytes);
uint64_t fresh_id();

// Defined by the layers above.
void receive(Message &message);
void progress();

} // namespace sim
