/* Every collective that moves blocks, in every way, layout and placement. */

#include "ways.h"

enum { P = 3, LONG = 9001, ROOM = P * (2 * LONG + 1), UNTOUCHED = -1 };

enum layout { EQUAL, END_TO_END, REVERSED_WITH_GAPS };
enum placement { APART, SAME_BUFFER, OWN_BLOCK };

/* The current case. `kind` is the collective without counts. */
static allfold_collective kind;
static enum layout layout;
static int root;
static size_t unit;
static int is_symmetric;

/* Where the block for each rank is, and the block from each rank. */
static int *sent[P], *received[P];
static int memory[2][ROOM], expected[2][ROOM];

static int moves(int from, int to) {
    return kind == ALLFOLD_GATHER ? to == root : kind == ALLFOLD_SCATTER ? from == root : 1;
}

/* With counts, some blocks are empty. */
static size_t length(int from, int to) {
    if (layout == EQUAL) return unit;
    if (kind == ALLFOLD_ALLTOALL) return unit * ((from + (is_symmetric ? to : 2 * to + 1)) % 3);
    return unit * (((kind == ALLFOLD_SCATTER ? to : from) + 2) % 3);
}

static void write_block(int *block, int from, int to, int round) {
    int label = (round * P + from) * P + (kind == ALLFOLD_ALLGATHER ? 0 : to);
    for (size_t i = 0; moves(from, to) && i < length(from, to); i++) block[i] = 100 * i + label;
}

static void fill(const allfold_call *call, int round) {
    (void)call;
    memset(memory, UNTOUCHED, sizeof memory);
    for (int to = 0; to < P; to++) write_block(sent[to], rank, to, round);
    memcpy(expected, memory, sizeof memory);
}

/* Whatever is not a received block must be as it was. */
static void check(const allfold_call *call, int round) {
    for (int from = 0; from < P; from++)
        if (moves(from, rank)) write_block((int *)expected + (received[from] - (int *)memory), from, rank, round);
    if (memcmp(memory, expected, sizeof memory) == 0) return;
    fprintf(stderr, "rank %d: wrong data in call %d, layout %d, unit %zu\n", rank, call->collective, layout, unit);
    exit(1);
}

struct lists {
    size_t counts[P], offsets[P];
};

static struct lists lay_out(int is_input) {
    struct lists lists;
    size_t end = 0;
    for (int i = 0; i < P; i++) {
        int peer = layout == REVERSED_WITH_GAPS ? P - 1 - i : i;
        lists.counts[peer] = is_input ? length(rank, peer) : length(peer, rank);
        lists.offsets[peer] = end + (layout == REVERSED_WITH_GAPS);
        end = lists.offsets[peer] + lists.counts[peer];
    }
    return lists;
}

static void one_case(enum way way, enum placement placement) {
    int is_alltoall = kind == ALLFOLD_ALLTOALL, is_scatter = kind == ALLFOLD_SCATTER;
    int has_root = is_scatter || kind == ALLFOLD_GATHER, is_leaf = has_root && rank != root;
    is_symmetric = placement != APART;
    struct lists in = lay_out(1), out = lay_out(0), *all = is_scatter || is_alltoall ? &in : &out;

    /* `whole` has all blocks. `other` has the rank's own, or the output of an alltoall. */
    int *whole = memory[0], *other = memory[1];
    if (placement != APART) other = is_alltoall || is_leaf ? whole : whole + all->offsets[rank];
    for (int peer = 0; peer < P; peer++) {
        sent[peer] = is_scatter || is_alltoall ? whole + in.offsets[peer] : other;
        received[peer] = is_scatter ? other : (is_alltoall ? other : whole) + out.offsets[peer];
    }
    if (placement == SAME_BUFFER) other = whole;
    else if (is_leaf) whole = NULL;

    allfold_call call = {.collective = kind, .input = other, .output = whole, .root = has_root ? root : 0};
    if (is_scatter || is_alltoall) call.input = whole, call.output = other;
    if (layout == EQUAL) {
        call.count = unit * sizeof(int);
    } else {
        int has_offsets = layout == REVERSED_WITH_GAPS;
        call.collective += ALLFOLD_ALLGATHERV - ALLFOLD_ALLGATHER;
        call.element_size = sizeof(int);
        if (!is_leaf && !(is_alltoall && placement != APART))
            call.counts = all->counts, call.offsets = has_offsets ? all->offsets : NULL;
        if (is_alltoall) call.output_counts = out.counts, call.output_offsets = has_offsets ? out.offsets : NULL;
        else call.count = length(rank, rank);
    }
    size_t bytes = make(way, &call, fill, check);
    if (way >= STARTED && layout == EQUAL && placement == APART)
        CHECK(bytes == call.count * (is_scatter ? 1 : is_leaf ? 0 : P));
}

static void empty_buffers_may_be_null(void) {
    size_t none[P] = {0};
    OK(allfold_allgather(world, NULL, NULL, 0));
    OK(allfold_gather(world, NULL, NULL, 0, 1));
    OK(allfold_scatter(world, NULL, NULL, 0, 1));
    OK(allfold_alltoall(world, NULL, NULL, 0));
    OK(allfold_allgatherv(world, NULL, 0, NULL, none, NULL, 8));
    OK(allfold_gatherv(world, NULL, 0, NULL, none, NULL, 8, 1));
    OK(allfold_scatterv(world, NULL, none, NULL, NULL, 0, 8, 1));
    OK(allfold_alltoallv(world, NULL, none, NULL, NULL, none, NULL, 8));

    /* Only rank 0 sends, and only rank 1 receives. */
    size_t to_1[P] = {0, 1, 0}, from_0[P] = {1, 0, 0};
    int value = rank == 0 ? 42 : 0;
    OK(allfold_alltoallv(world, rank == 0 ? &value : NULL, rank == 0 ? to_1 : none, NULL, rank == 1 ? &value : NULL,
                         rank == 1 ? from_0 : none, NULL, sizeof value));
    CHECK(value == (rank < 2 ? 42 : 0));
}

int main(void) {
    join(P);
    for (kind = ALLFOLD_ALLGATHER; kind <= ALLFOLD_ALLTOALL; kind++)
        for (layout = EQUAL; layout <= REVERSED_WITH_GAPS; layout++)
            for (enum way way = OWN_FUNCTION; way < WAYS; way++)
                for (enum placement placement = APART; placement <= OWN_BLOCK; placement++)
                    for (int i = 0; i < 3; i++) {
                        unit = (size_t[]){0, 1, LONG}[i];
                        root = (way + placement + i) % P;
                        one_case(way, placement);
                    }
    empty_buffers_may_be_null();
    return leave();
}
