/* Every kind of call gives the right values, on four ranks. */

#include "check.h"
#include <complex.h>
#include <sys/mman.h>
#include <unistd.h>

enum { P = 4, LONG = 100000 };

static int64_t in[P * LONG], out[P * LONG + 1];

/* Element i of rank x, and its sum over ranks 0 to ranks - 1. */
static int64_t value(int x, size_t i, int turn) { return (int64_t)(i + turn) * 16 + (1 << x); }
static int64_t sum(int ranks, size_t i, int turn) { return (int64_t)(i + turn) * 16 * ranks + (1 << ranks) - 1; }

static int direct(const allfold_call *c) {
    switch (c->collective) {
    case ALLFOLD_ALLREDUCE: return allfold_allreduce(world, c->input, c->output, c->count, c->type, c->op);
    case ALLFOLD_REDUCE: return allfold_reduce(world, c->input, c->output, c->count, c->type, c->op, c->root);
    case ALLFOLD_SCAN: return allfold_scan(world, c->input, c->output, c->count, c->type, c->op);
    case ALLFOLD_EXSCAN: return allfold_exscan(world, c->input, c->output, c->count, c->type, c->op);
    case ALLFOLD_REDUCE_SCATTER: return allfold_reduce_scatter(world, c->input, c->output, c->counts, c->type, c->op);
    default: return allfold_reduce_scatter_block(world, c->input, c->output, c->count, c->type, c->op);
    }
}

/* In each turn every rank makes the call in another of the four ways. */
static void reduction(allfold_collective collective, size_t count, int in_place) {
    size_t counts[P] = {0, count * 2, 0, count}, length = count, first = 0, mine = count;
    int ranks = P;
    if (collective == ALLFOLD_REDUCE && rank != 2) mine = 0;
    if (collective == ALLFOLD_SCAN) ranks = rank + 1;
    if (collective == ALLFOLD_EXSCAN) ranks = rank, mine = rank ? count : 0;
    if (collective == ALLFOLD_REDUCE_SCATTER_BLOCK) length = P * count, first = rank * count;
    if (collective == ALLFOLD_REDUCE_SCATTER) length = 3 * count, first = rank > 1 ? 2 * count : 0, mine = counts[rank];

    int64_t *source = in_place ? out : in;
    allfold_call call = {.collective = collective, .input = source, .output = in_place || mine ? out : NULL,
                         .count = count, .type = ALLFOLD_I64, .op = ALLFOLD_SUM};
    if (collective == ALLFOLD_REDUCE) call.root = 2;
    if (collective == ALLFOLD_REDUCE_SCATTER) call.count = 0, call.counts = counts;
    allfold_request *persistent, *started;
    OK(allfold_prepare(world, &call, &persistent));
    for (int turn = 0; turn < 8; turn++) {
        for (size_t i = 0; i < length; i++) source[i] = value(rank, i, turn);
        int64_t *guard = &out[in_place ? length : mine];
        *guard = -1;
        switch ((turn + rank) % 4) {
        case 0: OK(direct(&call)); break;
        case 1: OK(allfold_run(world, &call)); break;
        case 2:
            OK(allfold_start(world, &call, &started));
            for (int done = 0; !done;) OK(allfold_wait_for(started, 0.001, &done));
            allfold_request_free(started);
            break;
        default: OK(allfold_restart(world, persistent)); OK(allfold_wait(persistent));
        }
        for (size_t i = 0; i < mine; i++) CHECK(out[i] == sum(ranks, first + i, turn));
        CHECK(*guard == -1);
    }
    allfold_request_free(persistent);
}

static void types_have_their_layouts_in_c(void) {
    struct { double value; int32_t index; } pair = {rank % 3 ? 9 : 7, 30 - 10 * rank}, best;
    CHECK(allfold_type_size(ALLFOLD_F64_I32) == sizeof pair && allfold_type_size(ALLFOLD_SUM) == 0);
    OK(allfold_allreduce(world, &pair, &best, 1, ALLFOLD_F64_I32, ALLFOLD_MAXLOC));
    CHECK(best.value == 9 && best.index == 10);

    double complex turn = I;
    OK(allfold_scan(world, &turn, &turn, 1, ALLFOLD_C64, ALLFOLD_PROD));
    CHECK(turn == ((double complex[]){I, -1, -I, 1})[rank]);

    float cancelling = (float[]){1e8f, 1, -1e8f, 1}[rank];
    OK(allfold_allreduce(world, &cancelling, &cancelling, 1, ALLFOLD_F32, ALLFOLD_SUM));
    CHECK(cancelling == 0);
}

/* Three bytes, so that no element but the first is aligned. */
struct digits { uint8_t scale, value, unused; };

static int append(const void *left, void *right, size_t count, void *context) {
    const struct digits *a = left;
    struct digits *b = right;
    CHECK(count > 0);
    *(size_t *)context += count;
    for (size_t i = 0; i < count; i++)
        b[i] = (struct digits){a[i].scale * b[i].scale, a[i].value * b[i].scale + b[i].value, 0};
    return 0;
}

static void an_operator_of_our_own_keeps_rank_order(void) {
    static struct digits vector[LONG];
    size_t folded = 0;
    for (size_t i = 0; i < LONG; i++) vector[i] = (struct digits){4, rank, 0};
    allfold_call call = {.collective = ALLFOLD_ALLREDUCE, .input = vector, .output = vector, .count = LONG,
                         .function = append, .context = &folded, .element_size = sizeof *vector};
    allfold_request *request;
    OK(allfold_start(world, &call, &request));
    memset(&call, 0xff, sizeof call);
    for (int done = 0; !done;) OK(allfold_test(request, &done));
    allfold_request_free(request);
    for (size_t i = 0; i < LONG; i++) CHECK(vector[i].value == 0 * 64 + 1 * 16 + 2 * 4 + 3);
    OK(allfold_allreduce(world, &folded, &folded, 1, ALLFOLD_U64, ALLFOLD_SUM));
    CHECK(folded >= 3 * LONG);
}

static void the_relatives_of_the_hypercube(void) {
    int32_t x = rank + 1, pair_sum, vector[] = {x, 10 * x, 100 * x, -x};
    OK(allfold_run(world, CALL(ALLFOLD_SUBCUBE_ALLREDUCE, &x, &pair_sum, 1, ALLFOLD_I32, ALLFOLD_SUM, .dimension = 1)));
    CHECK(pair_sum == (rank < 2 ? 3 : 7));

    OK(allfold_run(world, CALL(ALLFOLD_SEGMENTED_ALLREDUCE, vector, vector, 4, ALLFOLD_I32, ALLFOLD_SUM,
                               .offsets = (size_t[]){0, 1, 3}, .segments = 2)));
    CHECK(vector[0] == pair_sum && vector[1] == 100 && vector[2] == 1000 && vector[3] == -x);

    double status[] = {x, x, x};
    allfold_op ops[] = {ALLFOLD_SUM, ALLFOLD_MAX, ALLFOLD_MIN};
    OK(allfold_run(world, CALL(ALLFOLD_ALLREDUCE, status, status, 3, ALLFOLD_F64, .ops = ops)));
    CHECK(status[0] == 10 && status[1] == 4 && status[2] == 1);
}

static void forced_algorithms(void) {
    const char *names[][2] = {{"tree:3", "tree:3"}, {" Pairwise\n", "pairwise"}, {"ring", "ring"}, {"AUTO", "flat"}};
    for (size_t i = 0; i < COUNT(names); i++) {
        int32_t one = 1;
        OK(allfold_run(world, CALL(ALLFOLD_ALLREDUCE, &one, &one, 1, ALLFOLD_I32, ALLFOLD_SUM,
                                   .algorithm = names[i][0], .timeout = INFINITY)));
        CHECK(one == P && strcmp(allfold_last_algorithm(world), names[i][1]) == 0);
    }
}

static void moving_data(void) {
    char letters[P + 1] = "", mine = 'a' + rank;
    OK(allfold_allgather(world, &mine, letters, 1));
    CHECK(strcmp(letters, "abcd") == 0);
    letters[rank] = 'A' + rank;
    OK(allfold_run(world, CALL(ALLFOLD_ALLGATHER, letters, letters, 1)));
    CHECK(strcmp(letters, "ABCD") == 0);
    OK(allfold_broadcast(world, &mine, 1, 3));
    OK(allfold_run(world, CALL(ALLFOLD_BROADCAST, .output = &letters[rank], .count = 1, .root = 1)));
    CHECK(mine == 'd' && letters[rank] == 'B');
    OK(rank % 2 ? allfold_barrier(world) : allfold_run(world, CALL(ALLFOLD_BARRIER)));
}

static void groups_outlive_their_parent(void) {
    allfold_comm *twin, *workers = world;
    OK(allfold_duplicate(world, &twin));
    OK(allfold_split(twin, rank ? 7 : ALLFOLD_NO_COLOR, -rank, &workers));
    allfold_free(twin);
    CHECK(allfold_rank(workers) == (rank ? 3 - rank : -1));
    if (!workers) return;
    int32_t x = rank;
    allfold_request *request;
    OK(allfold_start(workers, CALL(ALLFOLD_SCAN, &x, &x, 1, ALLFOLD_I32, ALLFOLD_SUM), &request));
    allfold_free(workers);
    OK(allfold_wait(request));
    allfold_request_free(request);
    CHECK(x == ((int[]){0, 6, 5, 3})[rank]);
}

/* A start reuses the latest request that was freed. */
static void a_new_request_keeps_nothing_of_an_old_one(void) {
    allfold_comm *twin;
    allfold_request *request, *idle;
    OK(allfold_duplicate(world, &twin));
    int32_t x = rank, y = -1;
    OK(allfold_start(twin, CALL(ALLFOLD_RECEIVE, NULL, &y, .capacity = sizeof y, .from = rank), &request));
    allfold_request_free(request);
    OK(allfold_start(twin, CALL(ALLFOLD_SEND_RECEIVE, &x, &y, 2, .capacity = sizeof y, .to = rank, .from = rank), &request));
    OK(allfold_wait(request));
    CHECK(allfold_request_bytes(request) == 2);
    allfold_request_free(request);
    OK(allfold_prepare(twin, CALL(ALLFOLD_BARRIER), &idle));
    CHECK(allfold_request_bytes(idle) == 0);
    allfold_request_free(idle);
    OK(allfold_start(twin, CALL(ALLFOLD_ALLREDUCE, &x, &y, 1, ALLFOLD_I32, ALLFOLD_SUM), &request));
    CHECK(allfold_request_bytes(request) == 0);
    OK(allfold_wait(request));
    CHECK(y == 6 && allfold_request_bytes(request) == sizeof y);
    allfold_request_free(request);

    /* Nor does the old request keep the communicator's shared buffers. */
    void *buffer;
    OK(allfold_buffer_alloc(twin, 1, &buffer));
    void *page = (void *)((uintptr_t)buffer & -(uintptr_t)sysconf(_SC_PAGESIZE));
    OK(msync(page, 1, MS_ASYNC));
    OK(allfold_finish(twin));
    allfold_free(twin);
    CHECK(msync(page, 1, MS_ASYNC) == -1);
}

static void buffers(void) {
    void *buffer, *vast = &buffer;
    FAILS(allfold_buffer_alloc(world, rank == 1 ? SIZE_MAX / 2 : 8, &vast), ALLFOLD_ERR_RESOURCES, "rank 1 cannot");
    CHECK(vast == NULL && allfold_last_error_rank(0) == 1);
    OK(allfold_buffer_alloc(world, 8 * (LONG + rank), &buffer));
    double *vector = buffer;
    vector[LONG - 1] = 1;
    OK(allfold_allreduce(world, vector, vector, LONG, ALLFOLD_F64, ALLFOLD_SUM));
    CHECK(vector[0] == 0 && vector[LONG - 1] == P);
    OK(allfold_buffer_free(world, buffer));
    FAILS(allfold_buffer_free(world, buffer), ALLFOLD_ERR_ARGUMENT, "not a buffer");

    /* A request keeps the buffers of a communicator that is freed. */
    allfold_comm *twin;
    allfold_request *request;
    OK(allfold_duplicate(world, &twin));
    OK(allfold_buffer_alloc(twin, 8 * LONG, &buffer));
    vector = buffer;
    vector[LONG - 1] = 1;
    OK(allfold_start(twin, CALL(ALLFOLD_ALLREDUCE, vector, vector, LONG, ALLFOLD_F64, ALLFOLD_SUM), &request));
    allfold_free(twin);
    OK(allfold_wait(request));
    CHECK(vector[LONG - 1] == P);
    allfold_request_free(request);
}

int main(void) {
    join(P);
    CHECK(strcmp(allfold_transport(world), "shm") == 0 && *allfold_last_error() == 0);
    for (allfold_collective collective = ALLFOLD_ALLREDUCE; collective <= ALLFOLD_REDUCE_SCATTER; collective++)
        for (size_t i = 0; i < 3; i++)
            for (int in_place = 0; in_place < 3; in_place++)
                reduction(collective, (size_t[]){0, 1, LONG}[i], in_place == 2 ? rank % 2 : in_place);
    types_have_their_layouts_in_c();
    an_operator_of_our_own_keeps_rank_order();
    the_relatives_of_the_hypercube();
    forced_algorithms();
    moving_data();
    groups_outlive_their_parent();
    a_new_request_keeps_nothing_of_an_old_one();
    buffers();
    return leave();
}
