/* The calls that race.c times, and how each kind of contestant makes them. */

#pragma once

#include "job.h"

#include <allfold.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#endif

enum { MOST_COMMUNICATORS = 16, MOST_RANKS = 4096 };

/* The calls in a block. Unless the pattern says otherwise, each is a blocking sum of BYTES of doubles.
 *
 *   repeated    the same call each time
 *   changing    a random count each time, up to a quarter or 9 elements more; in a reduce-scatter, for each block
 *   mix         200 kinds in random order: 5 collectives, doubles and integers, sum and max, and 10 such counts
 *   duplicate   an allreduce on a new duplicate of the communicator, which is then freed; MPI only
 *   operator    the sum is the program's own operator; MPI only
 *   started     an allreduce is started, and waited for
 *   persistent  a persistent allreduce is started, and waited for
 */
static enum { REPEATED, CHANGING, MIX, DUPLICATE, OPERATOR, STARTED, PERSISTENT } pattern;
static const char *const PATTERNS[] = {"repeated", "changing", "mix",        "duplicate",
                                       "operator", "started",  "persistent", NULL};

/* Those from BARRIER on reduce nothing, and are in moves.h. */
static enum {
    ALLREDUCE, REDUCE, SCAN, EXSCAN, REDUCE_SCATTER, BARRIER, BROADCAST, ALLGATHER, GATHER, SCATTER, ALLTOALL, PING_PONG
} collective;
static const char *const COLLECTIVES[] = {"allreduce", "reduce", "scan", "exscan", "reduce-scatter", "barrier",
                                          "broadcast", "allgather", "gather", "scatter", "alltoall", "ping-pong", NULL};

union element {
    double real;
    int64_t integer;
};

struct call {
    int collective, is_integer, is_max;
    /* The elements in the input and in this rank's result, and where in the vector that result starts.
     * In a move, `count` is the elements of one block. */
    int inputs, count, first;
    /* Whether a reduce-scatter has `block_counts`. */
    int is_uneven;
};

#define MPI_FUNCTIONS(X) \
    X(Allreduce) X(Reduce) X(Scan) X(Exscan) X(Reduce_scatter) X(Reduce_scatter_block) X(Comm_dup) X(Comm_free) \
    X(Barrier) X(Bcast) X(Allgather) X(Gather) X(Scatter) X(Alltoall) X(Iallreduce) X(Wait)
#define DECLARE_MPI(name) __typeof__(MPI_##name) *name;
#define PRELOADED(name) MPI_##name,
static struct mpi_functions {
    MPI_FUNCTIONS(DECLARE_MPI)
} preloaded_functions = {MPI_FUNCTIONS(PRELOADED)}, own_functions;

#define ALLFOLD_FUNCTIONS(X) \
    X(connect) X(finish) X(free) X(last_error) X(buffer_alloc) X(start) X(prepare) X(restart) X(wait) \
    X(request_free) X(allreduce) X(reduce) X(scan) X(exscan) X(reduce_scatter) X(reduce_scatter_block)
#define ALLFOLD_MOVES(X) X(barrier) X(broadcast) X(allgather) X(gather) X(scatter) X(alltoall) X(send) X(receive)
#define DECLARE(name) __typeof__(allfold_##name) *name;

struct contestant {
    const char *label;
    /* Makes one call on communicator `comm`. */
    void (*call)(struct contestant *, int comm, const struct call *);
    double *input, *output;
    /* The time per call of the last block, with the untimed work. It sets the length of the next block. */
    double pace;
    int calls, is_persistent;
    /* Whether only one rank on each core does any work, as in the floors of ranks that share cores. */
    int has_idle_ranks;
    /* The state of the pattern's random numbers, which is the same on all ranks. */
    uint64_t random;
    /* Whether a communicator has a persistent call. The first call at each size prepares one. */
    int is_prepared[MOST_COMMUNICATORS];

    struct mpi_functions functions;
    MPI_Op own_sum;
    MPI_Comm mpi[MOST_COMMUNICATORS];
    MPI_Request mpi_requests[MOST_COMMUNICATORS];

    void *library;
    allfold_comm *comms[MOST_COMMUNICATORS];
    allfold_request *requests[MOST_COMMUNICATORS];
    ALLFOLD_FUNCTIONS(DECLARE)
    ALLFOLD_MOVES(DECLARE)
};

/* The latest uneven reduce-scatter's counts, for MPI and for allfold. */
static int block_counts[MOST_RANKS];
static size_t block_sizes[MOST_RANKS];

static void check(struct contestant *c, int code) {
    if (code != 0) fail(c->label, c->last_error());
}

/* A linear congruential generator, of which only the high bits are used. */
static int random_below(int end, uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (uint64_t)end);
}

/* The most elements by which a count of `count` grows. */
static int spread(int count) { return pattern != CHANGING && pattern != MIX ? 0 : count > 36 ? count / 4 : 9; }

/* The longest input of any call at a size of `count` elements. */
static size_t most_elements(int count) {
    int block = (count + ranks - 1) / ranks;
    return (size_t)(block + spread(block)) * ranks + spread(count);
}

static struct call next_reduction(int count, uint64_t *random) {
    struct call call = {.collective = collective};
    int kind = pattern == MIX ? random_below(200, random) : 0;
    if (pattern == MIX) call = (struct call){.collective = kind % 5, .is_integer = kind / 5 % 2, .is_max = kind / 10 % 2};
    int blocks = call.collective == REDUCE_SCATTER ? ranks : 1, least = (count + blocks - 1) / blocks;
    if (blocks > MOST_RANKS) fail("the job", "has too many ranks");
    call.is_uneven = pattern == CHANGING && blocks > 1;
    for (int block = 0; block < blocks; block++) {
        int more = pattern == CHANGING ? random_below(spread(least), random) : kind / 20 * spread(least) / 9;
        block_sizes[block] = block_counts[block] = least + more;
        if (blocks == 1 || block == rank) call.first = call.inputs, call.count = least + more;
        call.inputs += least + more;
    }
    return call;
}

/* This rank's result is the reduction over the first so many ranks. */
static int operands(const struct call *call) {
    if (call->collective == REDUCE && rank > 0) return 0;
    return call->collective == SCAN ? rank + 1 : call->collective == EXSCAN ? rank : ranks;
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0, end = *count; i < end; i++) ((double *)right)[i] += ((const double *)left)[i];
}

static void start_mpi(struct contestant *c, int comm, int count) {
    MPI_Request *request = &c->mpi_requests[comm];
    if (!c->is_persistent) {
        c->functions.Iallreduce(c->input, c->output, count, MPI_DOUBLE, MPI_SUM, c->mpi[comm], request);
        return;
    }
    if (!c->is_prepared[comm])
        MPI_Allreduce_init(c->input, c->output, count, MPI_DOUBLE, MPI_SUM, c->mpi[comm], MPI_INFO_NULL, request);
    c->is_prepared[comm] = 1;
    MPI_Start(request);
}

static void call_mpi(struct contestant *c, int index, const struct call *call) {
    const struct mpi_functions *mpi = &c->functions;
    double *in = c->input, *out = c->output;
    int count = call->count;
    if (pattern == STARTED || c->is_persistent) {
        start_mpi(c, index, count);
        mpi->Wait(&c->mpi_requests[index], MPI_STATUS_IGNORE);
        return;
    }
    MPI_Datatype type = call->is_integer ? MPI_INT64_T : MPI_DOUBLE;
    MPI_Op op = pattern == OPERATOR ? c->own_sum : call->is_max ? MPI_MAX : MPI_SUM;
    MPI_Comm comm = c->mpi[index];
    if (pattern == DUPLICATE) mpi->Comm_dup(c->mpi[index], &comm);
    switch (call->collective) {
    case ALLREDUCE: mpi->Allreduce(in, out, count, type, op, comm); break;
    case REDUCE: mpi->Reduce(in, out, count, type, op, 0, comm); break;
    case SCAN: mpi->Scan(in, out, count, type, op, comm); break;
    case EXSCAN: mpi->Exscan(in, out, count, type, op, comm); break;
    default:
        if (call->is_uneven) mpi->Reduce_scatter(in, out, block_counts, type, op, comm);
        else mpi->Reduce_scatter_block(in, out, count, type, op, comm);
    }
    if (pattern == DUPLICATE) mpi->Comm_free(&comm);
}

static void start_allfold(struct contestant *c, int comm, int count) {
    if (!c->is_prepared[comm]) {
        allfold_call call = {.collective = ALLFOLD_ALLREDUCE, .input = c->input, .output = c->output, .count = count,
                             .type = ALLFOLD_F64, .op = ALLFOLD_SUM};
        check(c, (c->is_persistent ? c->prepare : c->start)(c->comms[comm], &call, &c->requests[comm]));
        c->is_prepared[comm] = c->is_persistent;
    }
    if (c->is_persistent) check(c, c->restart(c->comms[comm], c->requests[comm]));
}

static void call_allfold(struct contestant *c, int index, const struct call *call) {
    double *in = c->input, *out = c->output;
    int count = call->count;
    if (pattern == STARTED || c->is_persistent) {
        start_allfold(c, index, count);
        check(c, c->wait(c->requests[index]));
        /* MPI_Wait frees its request too. */
        if (!c->is_persistent) c->request_free(c->requests[index]);
        return;
    }
    if (pattern == DUPLICATE || pattern == OPERATOR) fail(c->label, "this pattern is for MPI and the drop-in");
    allfold_type type = call->is_integer ? ALLFOLD_I64 : ALLFOLD_F64;
    allfold_op op = call->is_max ? ALLFOLD_MAX : ALLFOLD_SUM;
    allfold_comm *comm = c->comms[index];
    switch (call->collective) {
    case ALLREDUCE: check(c, c->allreduce(comm, in, out, count, type, op)); break;
    case REDUCE: check(c, c->reduce(comm, in, out, count, type, op, 0)); break;
    case SCAN: check(c, c->scan(comm, in, out, count, type, op)); break;
    case EXSCAN: check(c, c->exscan(comm, in, out, count, type, op)); break;
    default:
        if (call->is_uneven) check(c, c->reduce_scatter(comm, in, out, block_sizes, type, op));
        else check(c, c->reduce_scatter_block(comm, in, out, count, type, op));
    }
}

/* Frees the persistent calls, whose count is fixed. */
static void free_requests(struct contestant *c) {
    for (int comm = 0; comm < MOST_COMMUNICATORS; comm++) {
        if (c->is_prepared[comm] && c->library) c->request_free(c->requests[comm]);
        if (c->is_prepared[comm] && !c->library) MPI_Request_free(&c->mpi_requests[comm]);
        c->is_prepared[comm] = 0;
    }
}
