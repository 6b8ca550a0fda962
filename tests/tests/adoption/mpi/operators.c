/* Usage: operators [requests]
 *
 * Reductions in which the ranks lay one signature out differently, and differ on whether their operator commutes.
 */

#include "layouts.h"

enum collective { ALLREDUCE, REDUCE, SCAN, EXSCAN, BLOCKS, SCATTER };

static int has_requests;

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    const struct layout *layout = layouts;
    while (layout->type != *type) CHECK(++layout < layouts + LAYOUTS);
    uintptr_t origin = layout->is_absolute ? (uintptr_t)&received[MIDDLE] : 0;
    int *a = (int *)((uintptr_t)left + origin), *b = (int *)((uintptr_t)right + origin);
    for (int i = 0; i < *count * 2 / layout->per_pair; i++) {
        int at = layout->stride * (i / 2) + layout->offsets[i % 2];
        b[at] += a[at];
    }
}

static int value(int x, int pair, int field) { return (x + 1) * (field ? 100 : 1) + pair; }

static int call(enum collective c, void *from, void *to, int count, const int *counts, MPI_Datatype type, MPI_Op op) {
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Request request;
    if (has_requests)
        return (c == ALLREDUCE ? MPI_Iallreduce(from, to, count, type, op, comm, &request)
                : c == REDUCE  ? MPI_Ireduce(from, to, count, type, op, 1, comm, &request)
                : c == SCAN    ? MPI_Iscan(from, to, count, type, op, comm, &request)
                : c == EXSCAN  ? MPI_Iexscan(from, to, count, type, op, comm, &request)
                : c == BLOCKS  ? MPI_Ireduce_scatter_block(from, to, counts[0], type, op, comm, &request)
                               : MPI_Ireduce_scatter(from, to, counts, type, op, comm, &request)) ||
               MPI_Wait(&request, MPI_STATUS_IGNORE);
    return c == ALLREDUCE ? MPI_Allreduce(from, to, count, type, op, comm)
           : c == REDUCE  ? MPI_Reduce(from, to, count, type, op, 1, comm)
           : c == SCAN    ? MPI_Scan(from, to, count, type, op, comm)
           : c == EXSCAN  ? MPI_Exscan(from, to, count, type, op, comm)
           : c == BLOCKS  ? MPI_Reduce_scatter_block(from, to, counts[0], type, op, comm)
                          : MPI_Reduce_scatter(from, to, counts, type, op, comm);
}

static void check(enum collective c, int block, int in_place, const struct layout *layout, MPI_Op op) {
    int counts[8], pairs = 0, first = 0, mine = 0, operands = c == SCAN ? rank + 1 : c == EXSCAN ? rank : size;
    for (int x = 0; x < size; x++) {
        if (x == rank && c >= BLOCKS) first = pairs, mine = block + (c == SCATTER ? x : 0);
        pairs += block + (c == SCATTER ? x : 0);
        counts[x] = (block + (c == SCATTER ? x : 0)) * layout->per_pair;
    }
    if (c < BLOCKS && operands > 0) mine = pairs;
    if (c == REDUCE && rank != 1) mine = in_place = 0;
    clear(pairs);
    for (int i = 0; i < 2 * pairs; i++) {
        *place(in_place ? received : sent, layout, i / 2, i % 2) = value(rank, i / 2, i % 2);
        if (in_place) *place(expected, layout, i / 2, i % 2) = value(rank, i / 2, i % 2);
    }
    for (int i = 0; i < 2 * mine; i++) {
        int *sum = place(expected, layout, i / 2, i % 2);
        *sum = 0;
        for (int x = 0; x < operands; x++) *sum += value(x, first + i / 2, i % 2);
    }
    void *from = in_place ? MPI_IN_PLACE : start(sent, layout);
    HANDLED(call(c, from, start(received, layout), pairs * layout->per_pair, counts, layout->type, op));
    if (!is_as_expected(pairs))
        fprintf(stderr, "collective %d, %d pairs, in place %d, layout %td\n", c, pairs, in_place, layout - layouts);
    CHECK(is_as_expected(pairs));
}

/* Each rank's element has another number of ints, so the vector can be cut only at their common multiples. */
static void add_ints(void *left, void *right, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / 4; i++) ((int *)right)[i] += ((int *)left)[i];
}

static void elements_of_other_lengths(void) {
    int ints = (int[]){5, 7, 3}[rank], count = 105 * 3001;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_contiguous(ints, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(add_ints, 1, &op);
    for (int i = 0; i < count; i++) sent[i] = i;
    HANDLED(call(ALLREDUCE, sent, received, count / ints, NULL, type, op));
    for (int i = 0; i < count; i++) CHECK(received[i] == size * i);
    MPI_Type_free(&type);
}

/* Rank 0 has a predefined type, and the others have one element. A length that recurs often is no longer agreed on. */
static void a_frequent_length(void) {
    MPI_Datatype six;
    MPI_Op op;
    MPI_Type_contiguous(6, MPI_INT, &six);
    MPI_Type_commit(&six);
    MPI_Op_create(add_ints, 1, &op);
    for (int turn = 0; turn < 40; turn++) {
        for (int i = 0; i < 6; i++) sent[i] = turn + i;
        HANDLED(call(ALLREDUCE, sent, received, rank ? 1 : 6, NULL, rank ? six : MPI_INT, op));
        for (int i = 0; i < 6; i++) CHECK(received[i] == size * (turn + i));
    }
    MPI_Type_free(&six);
}

static int at_bottom;

static void add_at_bottom(void *left, void *right, int *count, MPI_Datatype *type) {
    add_ints((void *)((uintptr_t)left + (uintptr_t)&at_bottom), (void *)((uintptr_t)right + (uintptr_t)&at_bottom), count, type);
}

static void bounds_that_are_far_from_the_data(void) {
    MPI_Datatype absolute, type;
    MPI_Aint address;
    MPI_Op op;
    MPI_Get_address(&at_bottom, &address);
    MPI_Type_create_hindexed(1, (int[]){1}, &address, MPI_INT, &absolute);
    MPI_Type_create_resized(absolute, 0, sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(add_at_bottom, 1, &op);
    at_bottom = 1;
    HANDLED(call(ALLREDUCE, MPI_IN_PLACE, MPI_BOTTOM, 1, NULL, type, op));
    CHECK(at_bottom == size);
    MPI_Type_free(&type);
    MPI_Type_free(&absolute);
}

int main(int argc, char **argv) {
    (void)argv;
    begin(MPI_THREAD_SINGLE);
    CHECK(size <= 3);
    has_requests = argc > 1;
    make_layouts();
    MPI_Op op;
    MPI_Op_create(add, rank % 2, &op);
    for (int turn = 0; turn < LAYOUTS; turn++)
        for (enum collective c = ALLREDUCE; c <= SCATTER; c++)
            for (int in_place = 0; in_place < 2; in_place++)
                for (int n = 0; n < 4; n++)
                    check(c, (int[]){0, 1, 20, 13001}[n], in_place, &layouts[(turn + rank * (1 + n)) % LAYOUTS], op);
    elements_of_other_lengths();
    a_frequent_length();
    bounds_that_are_far_from_the_data();
    free_layouts();
    return end();
}
