/* The floors: bare code that reads the other ranks' inputs where they lie, in shared memory.
 *
 * No library can return before it has heard that the peer, whose data it needs, has entered the call. On two ranks the
 * bare code therefore sends one flag. It works while that flag is under way, which is safe only because no rank writes
 * its input between the loop's two barriers.
 */

#pragma once

#include "calls.h"
#include "moves.h"

#include <pthread.h>

/* In elements. A tile is long enough for the prefetcher, and short enough that a few stay in L1. A strip stays in
 * registers, and divides a tile. */
enum { TILE = 512, STRIP = 16 };
/* The bits of a rank. */
enum { LEVELS = 12 };
_Static_assert(MOST_RANKS <= 1 << LEVELS, "a rank has more bits than there are levels");

static double *bare_inputs[MOST_RANKS], *bare_outputs[MOST_RANKS];
static pthread_barrier_t *all_done;

/* Makes a vector for each rank, and returns this rank's, with every page touched. */
static double *share_vectors(double **vectors, size_t bytes) {
    if (ranks > MOST_RANKS) fail("the job", "has too many ranks");
    char *memory = share(ranks * bytes);
    for (int owner = 0; owner < ranks; owner++) vectors[owner] = (double *)(memory + owner * bytes);
    return memset(vectors[rank], 0xff, bytes);
}

/* Polling without a pause would slow the line's transfer. */
static void pause_briefly(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Successive calls take scattered flags, so that a flag's line is back with its writer before it is needed. */
enum { FLAGS = 64, FLAG_STEP = 37 };
static struct {
    _Alignas(128) atomic_long call;
} (*flags)[FLAGS];
static long bare_calls;

static void announce_entry(void) {
    bare_calls++;
    atomic_store_explicit(&flags[rank][bare_calls * FLAG_STEP % FLAGS].call, bare_calls, memory_order_release);
    __builtin_prefetch(&flags[1 - rank][bare_calls * FLAG_STEP % FLAGS]);
}

static void leave_call(int needs_peer) {
    atomic_long *flag = &flags[1 - rank][bare_calls * FLAG_STEP % FLAGS].call;
    while (needs_peer && atomic_load_explicit(flag, memory_order_acquire) != bare_calls) pause_briefly();
    __builtin_prefetch(&flags[rank][(bare_calls + 1) * FLAG_STEP % FLAGS], 1);
}

/* One pass over the inputs of two ranks. */
static void call_bare_sum(struct contestant *c, int comm, const struct call *call) {
    (void)comm;
    const double *a = bare_inputs[0] + call->first, *b = bare_inputs[1] + call->first;
    double *restrict out = c->output;
    int count = call->count;
    announce_entry();
    if (operands(call) == 1) memcpy(out, a, sizeof(double) * count);
    if (operands(call) == 2)
        for (int i = 0; i < count; i++) out[i] = a[i] + b[i];
    leave_call(operands(call) > (rank == 0));
}

/* An allreduce. The operator overwrites an operand, so each tile of this rank's input is first copied to the output. */
static void call_bare_operator(struct contestant *c, int comm, const struct call *call) {
    (void)comm;
    /* A library cannot inline the operator either. */
    static MPI_User_function *volatile const function = add;
    announce_entry();
    for (int at = 0; at < call->count; at += TILE) {
        int count = least(TILE, call->count - at);
        memcpy(c->output + at, c->input + at, sizeof(double) * count);
        function(bare_inputs[1 - rank] + at, c->output + at, &count, &(MPI_Datatype){MPI_DOUBLE});
    }
    leave_call(1);
}

/* A drop-in cannot avoid the MPI library's own work on a duplicate. */
static void call_bare_duplicate(struct contestant *c, int comm, const struct call *call) {
    MPI_Comm duplicate;
    own_functions.Comm_dup(c->mpi[comm], &duplicate);
    call_bare_sum(c, comm, call);
    own_functions.Comm_free(&duplicate);
}

/* Each block of the output is copied once, from the input that it comes from. A barrier is nothing but flags. */
static void call_bare_move(struct contestant *c, int comm, const struct call *call) {
    (void)comm;
    int needs_peer = collective == BARRIER;
    announce_entry();
    for (int block = 0; block < output_blocks(); block++) {
        struct origin origin = origin_of(block, call);
        const double *from = bare_inputs[origin.source] + origin.first;
        memcpy(c->output + (size_t)block * call->count, from, sizeof(double) * call->count);
        needs_peer |= origin.source != rank;
    }
    leave_call(needs_peer);
}

static void set_up_bare(struct contestant *c, size_t bytes) {
    c->call = pattern == OPERATOR ? call_bare_operator : pattern == DUPLICATE ? call_bare_duplicate : call_bare_sum;
    if (is_move()) c->call = call_bare_move;
    c->input = share_vectors(bare_inputs, bytes);
    flags = share(2 * sizeof *flags);
}

/* Writes one strip of the sum over ranks 0 to `last`, in the default reduction order. Each set bit of `last` stands
 * for a subtree before that rank, and `totals[level]` is the sum of the latest subtree of 2^level ranks. */
static void scan_strip(int last, const double *in, double *out, double (*totals)[TILE], int at) {
    double sum[STRIP];
    for (int i = 0; i < STRIP; i++) sum[i] = in[i];
    int level = 0;
    for (; last >> level & 1; level++)
        for (int i = 0; i < STRIP; i++) sum[i] = totals[level][at + i] + sum[i];
    for (int i = 0; i < STRIP; i++) totals[level][at + i] = sum[i];
    for (int bits = last >> level << level; bits != 0; bits &= bits - 1)
        for (int i = 0; i < STRIP; i++) sum[i] = totals[__builtin_ctz(bits)][at + i] + sum[i];
    for (int i = 0; i < STRIP; i++) out[i] = sum[i];
}

/* One rank on each core computes a share of the elements for all ranks. It reads each input once, writes each output
 * once, and computes each node of the trees once: 12 additions for an element of a scan on 8 ranks, and 80 on 32.
 * The vectors are whole pages, so the last strip may pass the count. */
static void call_crowded_scan(struct contestant *c, int comm, const struct call *call) {
    (void)c, (void)comm;
    static _Alignas(64) double totals[LEVELS + 1][TILE];
    if (rank >= crowded_cores) return;
    int strips = (call->count + STRIP - 1) / STRIP, shift = call->collective == EXSCAN;
    int end = strips * (rank + 1) / crowded_cores * STRIP;
    for (int tile = strips * rank / crowded_cores * STRIP; tile < end; tile += TILE)
        for (int last = 0; last + shift < ranks; last++)
            for (int at = tile; at < least(tile + TILE, end); at += STRIP)
                scan_strip(last, bare_inputs[last] + at, bare_outputs[last + shift] + at, totals, at - tile);
}

/* Writes the sum of `count` elements of all inputs, from element `first` on. */
static void sum_all(double *restrict sum, int first, int count) {
    memcpy(sum, bare_inputs[0] + first, sizeof(double) * count);
    for (int owner = 1; owner < ranks; owner++)
        for (int i = 0; i < count; i++) sum[i] += bare_inputs[owner][first + i];
}

/* Like the scan, but one sum gives every rank's output. */
static void call_crowded_allreduce(struct contestant *c, int comm, const struct call *call) {
    (void)c, (void)comm;
    if (rank >= crowded_cores) return;
    int end = (int)((long)call->count * (rank + 1) / crowded_cores);
    for (int tile = (int)((long)call->count * rank / crowded_cores); tile < end; tile += TILE) {
        int count = least(TILE, end - tile);
        sum_all(bare_outputs[0] + tile, tile, count);
        for (int owner = 1; owner < ranks; owner++)
            memcpy(bare_outputs[owner] + tile, bare_outputs[0] + tile, sizeof(double) * count);
    }
}

/* One rank on each core computes the blocks of that core's ranks. */
static void call_crowded_reduce_scatter(struct contestant *c, int comm, const struct call *call) {
    (void)c, (void)comm;
    if (rank >= crowded_cores) return;
    for (int owner = rank; owner < ranks; owner += crowded_cores)
        for (int tile = 0; tile < call->count; tile += TILE)
            sum_all(bare_outputs[owner] + tile, owner * call->count + tile, least(TILE, call->count - tile));
}

/* Idle ranks that only yielded would still take their share of the cores from the ranks that work. */
static void sleep_until_all_are_done(void) { pthread_barrier_wait(all_done); }

static void set_up_crowded(struct contestant *c, size_t bytes) {
    c->call = collective == ALLREDUCE        ? call_crowded_allreduce
              : collective == REDUCE_SCATTER ? call_crowded_reduce_scatter
                                             : call_crowded_scan;
    c->has_idle_ranks = 1;
    c->input = share_vectors(bare_inputs, bytes);
    c->output = share_vectors(bare_outputs, bytes);
    all_done = share(sizeof *all_done);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (rank == 0 && pthread_barrier_init(all_done, &attributes, ranks) != 0) fail(c->label, "cannot make a barrier");
}
