/* Usage: bits [started|persistent]
 *
 * Every reduction gives the documented bits, apart and in place, short and long, on any communicator.
 */

#include "check.h"

enum { LONG = 300007 };
enum collective { ALLREDUCE, REDUCE, SCAN, EXSCAN, BLOCKS, SCATTER };

static float in[LONG], out[LONG + 1];

/* The sum over `ranks` ranks from `first`, in a scan's documented order. */
static float prefix_sum(int first, int ranks, long i) {
    int left = 1;
    while (left * 2 < ranks) left *= 2;
    return ranks == 1 ? uneven(first, i) : prefix_sum(first, left, i) + prefix_sum(first + left, ranks - left, i);
}

static enum { BLOCKING, STARTED, PERSISTENT } form;

#define BY_NAME(name, started, large) MPI_##name##large
#define STARTED_BY_NAME(name, started, large) MPI_##started##large
#define PERSISTENT_BY_NAME(name, started, large) PERSISTENT(name)
#define CALL(function, large, counts, ...)                                                                              \
    (collective == ALLREDUCE ? function(Allreduce, Iallreduce, large)(from, to, count, MPI_FLOAT, MPI_SUM, __VA_ARGS__) \
     : collective == REDUCE  ? function(Reduce, Ireduce, large)(from, to, count, MPI_FLOAT, MPI_SUM, root, __VA_ARGS__) \
     : collective == SCAN    ? function(Scan, Iscan, large)(from, to, count, MPI_FLOAT, MPI_SUM, __VA_ARGS__)           \
     : collective == EXSCAN  ? function(Exscan, Iexscan, large)(from, to, count, MPI_FLOAT, MPI_SUM, __VA_ARGS__)       \
     : collective == BLOCKS                                                                                             \
         ? function(Reduce_scatter_block, Ireduce_scatter_block, large)(from, to, mine, MPI_FLOAT, MPI_SUM, __VA_ARGS__) \
         : function(Reduce_scatter, Ireduce_scatter, large)(from, to, counts, MPI_FLOAT, MPI_SUM, __VA_ARGS__))
#define IN_ANY_FORM(large, some_counts)                                                                  \
    (form == BLOCKING  ? CALL(BY_NAME, large, some_counts, comm)                                         \
     : form == STARTED ? CALL(STARTED_BY_NAME, large, some_counts, comm, &request)                       \
                       : CALL(PERSISTENT_BY_NAME, , counts, comm, MPI_INFO_NULL, &request))

static void check(MPI_Comm comm, enum collective collective, int count, int in_place) {
    int me, ranks, counts[16] = {0}, first = 0, mine = count;
    MPI_Count large_counts[16] = {0};
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    int root = ranks / 2;
    MPI_Request request = MPI_REQUEST_NULL;
    counts[0] = count / 3;
    counts[ranks - 1] += count - count / 3;
    for (int x = 0; x < ranks; x++) large_counts[x] = counts[x];
    if (collective == REDUCE && me != root) mine = in_place = 0;
    if (collective == EXSCAN && me == 0) mine = 0;
    if (collective == BLOCKS) mine = count / ranks, first = me * mine;
    if (collective == SCATTER) mine = counts[me], first = me ? counts[0] : 0;

    for (int i = 0; i < count; i++) (in_place ? out : in)[i] = uneven(me, i);
    void *from = in_place ? MPI_IN_PLACE : in, *to = in_place || mine ? out : NULL;
    out[in_place ? count : mine] = 0.5;
#if MPI_VERSION >= 4
    HANDLED((rank + in_place) % 2 ? IN_ANY_FORM(, counts) : IN_ANY_FORM(_c, large_counts));
#else
    (void)large_counts;
    HANDLED(IN_ANY_FORM(, counts));
#endif
    if (form == PERSISTENT) MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
    /* The rest of an in-place call's input stays as it was. */
    for (int i = mine; in_place && i < count; i++) CHECK(out[i] == uneven(me, i));
    CHECK(out[in_place ? count : mine] == 0.5);
    for (int i = 0; i < mine; i++)
        CHECK(out[i] == (collective == SCAN     ? prefix_sum(0, me + 1, i)
                         : collective == EXSCAN ? prefix_sum(0, me, i)
                                                : tree_sum(ranks, first + i)));
}

int main(int argc, char **argv) {
    form = argc == 1 ? BLOCKING : argv[1][0] == 's' ? STARTED : PERSISTENT;
    begin(MPI_THREAD_FUNNELED);
    MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_SELF, MPI_COMM_NULL};
    /* All but the last, in reverse. */
    MPI_Comm_split(MPI_COMM_WORLD, rank == size - 1, -rank, &comms[2]);
    for (enum collective collective = ALLREDUCE; collective <= SCATTER; collective++)
        for (size_t c = 0; c < COUNT(comms); c++)
            for (int in_place = 0; in_place < 2; in_place++)
                for (int n = 0; n < 4; n++) check(comms[c], collective, (int[]){0, 1, 1000, LONG}[n], in_place);
    /* Further than a rank that only sends may run ahead. */
    for (int turn = 0; turn < 100; turn++) check(MPI_COMM_WORLD, REDUCE, 1 + turn % 2, 0);
    return end();
}
