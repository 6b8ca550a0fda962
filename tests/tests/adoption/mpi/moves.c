/* Usage: moves handled|forwarded|beside-a-gpu
 *
 * The calls that only move data, with every layout on either side and other layouts on the other ranks.
 */

#include "layouts.h"

enum collective { BCAST, ALLGATHER, ALLGATHERV, GATHER, GATHERV, SCATTER, SCATTERV, ALLTOALL, ALLTOALLV };

/* The counts that a call adds to. */
static _Atomic long *across_ranks, *alone;

struct call {
    enum collective collective;
    int root, pairs, in_place;
};

/* The pairs that go from one rank to another. */
static int pairs_between(struct call call, int from, int to) {
    switch (call.collective) {
    case BCAST:
    case SCATTER: return from == call.root ? call.pairs : 0;
    case GATHER: return to == call.root ? call.pairs : 0;
    case ALLGATHERV: return call.pairs * ((from + 1) % 3) / 2;
    case GATHERV: return to == call.root ? call.pairs * ((from + 1) % 3) / 2 : 0;
    case SCATTERV: return from == call.root ? call.pairs * ((to + 1) % 3) / 2 : 0;
    case ALLTOALLV: return call.pairs * ((from + to + (call.in_place ? 0 : from) + 1) % 3) / 2;
    default: return call.pairs;
    }
}

/* The first pair of the block for or from `peer`. Listed blocks are in reverse, and start below 0. */
static int first_pair(struct call call, int is_sent, int peer, int ranks) {
    enum collective c = call.collective;
    int has_one_block = c == BCAST || (is_sent ? c < SCATTER : c == SCATTER || c == SCATTERV);
    int is_listed = c == ALLGATHERV || c == GATHERV || c == SCATTERV || c == ALLTOALLV;
    return has_one_block ? 0 : is_listed ? (ranks - 2 - peer) * (call.pairs + 1) : peer * call.pairs;
}

static int value(struct call call, int from, int to, int pair, int field) {
    return ((pair * 8 + from) * 8 + (call.collective < SCATTER ? 0 : to)) * 2 + field;
}

#define CALL(form, lists)                                                                                             \
    (c == BCAST        ? MPI_Bcast##form(to, m, b, root, comm)                                                        \
     : c == ALLGATHER  ? MPI_Allgather##form(from, n, a, to, m, b, comm)                                              \
     : c == ALLGATHERV ? MPI_Allgatherv##form(from, n, a, to, lists.counts[1], lists.starts[1], b, comm)              \
     : c == GATHER     ? MPI_Gather##form(from, n, a, to, m, b, root, comm)                                           \
     : c == GATHERV    ? MPI_Gatherv##form(from, n, a, to, lists.counts[1], lists.starts[1], b, root, comm)           \
     : c == SCATTER    ? MPI_Scatter##form(from, n, a, to, m, b, root, comm)                                          \
     : c == SCATTERV   ? MPI_Scatterv##form(from, lists.counts[0], lists.starts[0], a, to, m, b, root, comm)          \
     : c == ALLTOALL   ? MPI_Alltoall##form(from, n, a, to, m, b, comm)                                               \
                       : MPI_Alltoallv##form(from, lists.counts[0], lists.starts[0], a, to, lists.counts[1],          \
                                             lists.starts[1], b, comm))

static void check(MPI_Comm comm, struct call call, const struct layout *out, const struct layout *in) {
    int me, ranks, root = call.root;
    enum collective c = call.collective;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    int is_scatter = c == SCATTER || c == SCATTERV, is_gather = c == GATHER || c == GATHERV;
    int in_place = c == BCAST ? me == root : call.in_place && (me == root || !(is_scatter || is_gather));
    int reach = ranks * (call.pairs + 1);
    struct { int counts[2][8], starts[2][8]; } lists;
    struct { MPI_Count counts[2][8]; MPI_Aint starts[2][8]; } large;
    clear(reach);
    for (int peer = 0; peer < ranks; peer++) {
        int firsts[] = {first_pair(call, 1, peer, ranks), first_pair(call, 0, peer, ranks)};
        int pairs[] = {pairs_between(call, me, peer), pairs_between(call, peer, me)};
        for (int side = 0; side < 2; side++) {
            large.counts[side][peer] = lists.counts[side][peer] = pairs[side] * (side ? in : out)->per_pair;
            large.starts[side][peer] = lists.starts[side][peer] = firsts[side] * (side ? in : out)->per_pair;
        }
        for (int i = 0; i < 2 * pairs[0]; i++) {
            int *own = in_place && !is_scatter
                           ? place(received, in, first_pair(call, 0, c < SCATTER ? me : peer, ranks) + i / 2, i % 2)
                           : place(sent, out, firsts[0] + i / 2, i % 2);
            *own = value(call, me, peer, i / 2, i % 2);
        }
        for (int i = 0; i < 2 * pairs[1] && !(in_place && is_scatter); i++)
            *place(expected, in, firsts[1] + i / 2, i % 2) = value(call, peer, me, i / 2, i % 2);
    }

    void *from = start(sent, out), *to = start(received, in);
    MPI_Datatype a = out->type, b = in->type;
    int n = lists.counts[0][root], m = lists.counts[1][root];
    /* The arguments that do not matter are garbage. */
    if (is_scatter ? me != root : in_place) from = is_scatter ? NULL : MPI_IN_PLACE, n = -1, a = MPI_DATATYPE_NULL;
    if (is_scatter ? in_place : is_gather && me != root) to = is_scatter ? MPI_IN_PLACE : NULL, m = -1, b = MPI_DATATYPE_NULL;
    ++*(ranks > 1 ? across_ranks : alone);
#if MPI_VERSION >= 4
    CHECK((rank % 2 ? CALL(, lists) : CALL(_c, large)) == MPI_SUCCESS);
#else
    (void)large;
    CHECK(CALL(, lists) == MPI_SUCCESS);
#endif
    if (!is_as_expected(reach))
        fprintf(stderr, "collective %d, %d pairs, in place %d, layouts %td and %td\n", c, call.pairs, in_place, out - layouts, in - layouts);
    CHECK(is_as_expected(reach));
}

/* The root sends what it has packed, and the others take it in their own types. */
static void packed_data(void) {
    struct { double value; int index, own; } pairs[] = {{rank, rank, 7}, {-rank, rank, 8}};
    char packed[64];
    int len = 0;
    MPI_Pack(pairs, 2, MPI_DOUBLE_INT, packed, sizeof packed, &len, MPI_COMM_WORLD);
    ++*across_ranks;
    if (rank == 1) MPI_Bcast(packed, len, MPI_PACKED, 1, MPI_COMM_WORLD);
    else MPI_Bcast(pairs, 2, MPI_DOUBLE_INT, 1, MPI_COMM_WORLD);
    CHECK(pairs[1].value == -1 && pairs[1].index == 1 && pairs[0].own == 7 && pairs[1].own == 8);
}

/* The blocks that are sent and those that are received alternate in one array. */
static void interleaved_blocks(void) {
    int numbers[16], ones[8], even[8];
    for (int x = 0; x < size; x++) numbers[2 * x] = 10 * rank + x, ones[x] = 1, even[x] = 2 * x;
    ++*across_ranks;
    MPI_Alltoallv(numbers, ones, even, MPI_INT, numbers + 1, ones, even, MPI_INT, MPI_COMM_WORLD);
    for (int x = 0; x < size; x++) CHECK(numbers[2 * x] == 10 * rank + x && numbers[2 * x + 1] == 10 * x + rank);
}

/* Rank 0 has its message only if the barrier has waited for the last rank. */
static void barrier(void) {
    if (rank == size - 1) usleep(20000), fclose(fopen("arrived", "w"));
    ++*across_ranks;
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(access("arrived", F_OK) == 0);
}

/* A communicator's first call, while the library is duplicating that communicator. */
static void beside_a_duplication(void) {
    for (int turn = 0; turn < 10; turn++) {
        MPI_Comm parent, duplicate;
        MPI_Request request;
        int number = rank;
        MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &parent);
        MPI_Comm_idup(parent, &duplicate, &request);
        ++*across_ranks;
        MPI_Bcast(&number, 1, MPI_INT, 1, parent);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(number == 1);
        MPI_Comm_free(&duplicate);
        /* Half are kept, so that later ones need new engines. */
        if (turn % 2) MPI_Comm_free(&parent);
    }
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && size <= 4);
    across_ranks = strcmp(argv[1], "handled") == 0 ? &handled : &forwarded;
    alone = strcmp(argv[1], "beside-a-gpu") == 0 ? &forwarded : &handled;
    reduce_on(MPI_COMM_WORLD, 0);
    make_layouts();
    /* Open MPI itself fails on some of the others. */
    int kinds = across_ranks == &handled ? LAYOUTS : 2;
    for (int turn = 0; turn < kinds; turn++)
        for (enum collective c = BCAST; c <= ALLTOALLV; c++)
            for (int in_place = 0; in_place < 2; in_place++)
                for (int n = 0; n < 3; n++) {
                    int pairs = (int[]){turn % 2, 7, 9001}[n];
                    const struct layout *out = &layouts[(turn + rank) % kinds], *in = &layouts[(turn + n * (rank + 2)) % kinds];
                    check(MPI_COMM_WORLD, (struct call){c, turn % size, pairs, in_place}, out, in);
                    check(MPI_COMM_SELF, (struct call){c, 0, pairs, in_place}, out, in);
                }
    packed_data();
    interleaved_blocks();
    barrier();
    beside_a_duplication();
    free_layouts();
    return end();
}
