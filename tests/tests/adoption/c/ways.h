/* The ways to make the call that an allfold_call describes. */

#include "check.h"

enum way { OWN_FUNCTION, RUN, STARTED, PERSISTENT, WAYS };

/* Fills the buffers of a call, or checks them. Each round has other data. */
typedef void step(const allfold_call *call, int round);

static int own_function(const allfold_call *c, size_t *received) {
    switch (c->collective) {
    case ALLFOLD_ALLGATHER: return allfold_allgather(world, c->input, c->output, c->count);
    case ALLFOLD_GATHER: return allfold_gather(world, c->input, c->output, c->count, c->root);
    case ALLFOLD_SCATTER: return allfold_scatter(world, c->input, c->output, c->count, c->root);
    case ALLFOLD_ALLTOALL: return allfold_alltoall(world, c->input, c->output, c->count);
    case ALLFOLD_ALLGATHERV:
        return allfold_allgatherv(world, c->input, c->count, c->output, c->counts, c->offsets, c->element_size);
    case ALLFOLD_GATHERV:
        return allfold_gatherv(world, c->input, c->count, c->output, c->counts, c->offsets, c->element_size, c->root);
    case ALLFOLD_SCATTERV:
        return allfold_scatterv(world, c->input, c->counts, c->offsets, c->output, c->count, c->element_size, c->root);
    case ALLFOLD_ALLTOALLV:
        return allfold_alltoallv(world, c->input, c->counts, c->offsets, c->output, c->output_counts,
                                 c->output_offsets, c->element_size);
    case ALLFOLD_SEND: return allfold_send(world, c->input, c->count, c->to, c->tag);
    case ALLFOLD_RECEIVE: return allfold_receive(world, c->output, c->capacity, c->from, c->tag, received);
    default:
        return allfold_send_receive(world, c->input, c->count, c->to, c->output, c->capacity, c->from, c->tag, received);
    }
}

/* A request must have its own copy of the lists, so the caller's are spoilt once it has been made. */
static allfold_request *make_request(enum way way, allfold_call call) {
    const size_t **lists[] = {&call.counts, &call.offsets, &call.output_counts, &call.output_offsets};
    static size_t copies[4][16];
    CHECK((size_t)size <= COUNT(*copies));
    for (size_t i = 0; i < COUNT(lists); i++)
        if (*lists[i]) *lists[i] = memcpy(copies[i], *lists[i], size * sizeof(size_t));
    allfold_request *request;
    OK((way == STARTED ? allfold_start : allfold_prepare)(world, &call, &request));
    memset(copies, 0x55, sizeof copies);
    CHECK(allfold_request_bytes(request) == 0);
    return request;
}

/* Returns the bytes of the result, or 0 if the way does not tell them. */
static size_t make(enum way way, const allfold_call *call, step *fill, step *check) {
    allfold_request *request = way == PERSISTENT ? make_request(way, *call) : NULL;
    size_t bytes = 0;
    for (int round = 0; round < (way == PERSISTENT ? 2 : 1); round++) {
        fill(call, round);
        if (way == OWN_FUNCTION) OK(own_function(call, &bytes));
        if (way == RUN) OK(allfold_run(world, call));
        if (way == STARTED) request = make_request(way, *call);
        if (way == PERSISTENT) OK(allfold_restart(world, request));
        if (request) {
            OK(allfold_wait(request));
            CHECK(allfold_request_error(request) == NULL);
            bytes = allfold_request_bytes(request);
        }
        check(call, round);
    }
    allfold_request_free(request);
    return bytes;
}
