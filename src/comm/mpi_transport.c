/* Exchanges of host memory over MPI, which only moves bytes. */
#include "comm/state.h"

#include "base/util.h"

#include <stdlib.h>

enum { NAMED_PEERS_MAX = 16 };

/* One MPI call's part of a message. */
struct request {
    MPI_Request mpi;
    int peer, bytes;
    bool receives;
};

static int64_t count_requests(const struct message *messages, int count, int64_t limit) {
    int64_t requests = 0;
    for (int i = 0; i < count; i++)
        requests += messages[i].bytes <= limit ? 1 : ceil_div(messages[i].bytes, limit);
    return requests;
}

static mten_status post(struct comm *comm, struct exchange *exchange, const struct message *message,
                        bool receives, struct error *error) {
    int64_t limit = exchange->call_bytes;
    for (int64_t offset = 0; offset < message->bytes; offset += limit) {
        struct request *request = &exchange->requests[exchange->request_count];
        int peer = message->peer, bytes = (int)min_i64(limit, message->bytes - offset);
        char *data = (char *)message->data + offset;
        *request = (struct request){MPI_REQUEST_NULL, peer, bytes, receives};
        int result = receives
                         ? MPI_Irecv(data, bytes, MPI_BYTE, peer, exchange->tag, comm->mpi, &request->mpi)
                         : MPI_Isend(data, bytes, MPI_BYTE, peer, exchange->tag, comm->mpi, &request->mpi);
        TRY(comm_check_mpi(comm, result, receives ? "MPI_Irecv" : "MPI_Isend", error));
        exchange->request_count++;
    }
    return MTEN_OK;
}

/* Any MPI call after MPI_Finalize would abort the process. */
static mten_status check_usable(struct comm *comm, struct error *error) {
    if (comm->failure.status == MTEN_OK && process_mpi_ended())
        error_set(&comm->failure, MTEN_ERROR_COMM, "MPI was finalised while the context was in use");
    return comm_health(comm, error);
}

static mten_status mpi_start(struct transport *transport, struct exchange *exchange, struct error *error) {
    struct comm *comm = transport->comm;
    int64_t limit = exchange->call_bytes;
    int64_t count = count_requests(exchange->sends, exchange->send_count, limit) +
                    count_requests(exchange->receives, exchange->receive_count, limit);
    if (count == 0) return MTEN_OK;
    TRY(check_usable(comm, error));
    exchange->requests = malloc((size_t)count * sizeof *exchange->requests);
    if (!exchange->requests) {
        error_set(error, MTEN_ERROR_MEMORY, "out of host memory");
        return comm_fail(comm, error);
    }
    for (int i = 0; i < exchange->receive_count; i++)
        TRY(post(comm, exchange, &exchange->receives[i], true, error));
    for (int i = 0; i < exchange->send_count; i++)
        TRY(post(comm, exchange, &exchange->sends[i], false, error));
    return MTEN_OK;
}

static void forget_requests(struct exchange *exchange) {
    free(exchange->requests);
    exchange->requests = NULL;
    exchange->request_count = exchange->completed = 0;
}

static bool is_over(struct request *request) {
    int done = 0;
    return MPI_Test(&request->mpi, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done;
}

/* Completes the message of a time-out with the peers that have not done their part. */
static mten_status fail_late(struct comm *comm, struct exchange *exchange, struct error *error) {
    int late[NAMED_PEERS_MAX + 1], count = 0;
    for (int64_t i = exchange->completed; i < exchange->request_count && count < COUNT_OF(late); i++) {
        struct request *request = &exchange->requests[i];
        bool named = false;
        for (int j = 0; j < count; j++)
            named |= late[j] == request->peer;
        if (!named && (i == exchange->completed || !is_over(request))) late[count++] = request->peer;
    }
    struct text peers = {0};
    for (int i = 0; i < count && i < NAMED_PEERS_MAX; i++)
        text_add(&peers, "%s%d", i ? ", " : "", late[i]);
    error_set(error, MTEN_ERROR_TIMEOUT, "%s %s waiting for rank%s %s%s", exchange->name, error->message,
              count > 1 ? "s" : "", text_string(&peers), count > NAMED_PEERS_MAX ? " and more" : "");
    text_free(&peers);
    return comm_fail(comm, error);
}

/* A message of another length than expected would leave garbage in a tensor. */
static mten_status test_request(struct comm *comm, const char *name, struct request *request, int *done,
                                struct error *error) {
    MPI_Status status;
    int result = MPI_Test(&request->mpi, done, &status), kind = MPI_SUCCESS, bytes = request->bytes;
    if (result != MPI_SUCCESS)
        MPI_Error_class(result, &kind);
    else if (*done && request->receives)
        MPI_Get_count(&status, MPI_BYTE, &bytes);
    if (kind != MPI_ERR_TRUNCATE && bytes == request->bytes) return comm_check_mpi(comm, result, name, error);
    error_set(error, MTEN_ERROR_COMM,
              "%s expected %d bytes from rank %d, which sent %s: the ranks are not making the same call",
              name, request->bytes, request->peer, kind == MPI_ERR_TRUNCATE ? "more" : "fewer");
    return comm_fail(comm, error);
}

static mten_status mpi_wait(struct transport *transport, struct exchange *exchange, struct error *error) {
    struct comm *comm = transport->comm;
    if (!exchange->requests) return MTEN_OK;
    TRY(check_usable(comm, error));
    struct patience patience = {0};
    while (exchange->completed < exchange->request_count) {
        int done = 0;
        TRY(test_request(comm, exchange->name, &exchange->requests[exchange->completed], &done, error));
        exchange->completed += done != 0;
        mten_status status = done ? MTEN_OK : comm_pause(comm, &patience, error);
        if (status != MTEN_OK)
            return status == MTEN_ERROR_TIMEOUT ? fail_late(comm, exchange, error) : status;
    }
    forget_requests(exchange);
    return MTEN_OK;
}

/* A send cannot be taken back, nor can a receive that has been matched. */
static bool mpi_cancel(struct transport *transport, struct exchange *exchange) {
    (void)transport;
    bool all_over = true;
    for (int64_t i = exchange->completed; i < exchange->request_count && !process_mpi_ended(); i++) {
        struct request *request = &exchange->requests[i];
        if (request->mpi == MPI_REQUEST_NULL) continue;
        if (request->receives) MPI_Cancel(&request->mpi);
        if (is_over(request) || request->mpi == MPI_REQUEST_NULL) continue;
        MPI_Request_free(&request->mpi);
        all_over = false;
    }
    forget_requests(exchange);
    return all_over;
}

const struct transport_ops mpi_transport_ops = {.start = mpi_start, .wait = mpi_wait, .cancel = mpi_cancel};
