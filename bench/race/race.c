/* Usage: mpiexec -n RANKS race mpi|bare COLLECTIVE plain|shared PAIRS BYTES...
 *
 * Races the MPI library that it is linked with against allfold, on a sum of doubles. Both go through
 * one loop: new input, barrier, timed call, barrier, output read and checked. The barrier is neither's.
 * They take turns in blocks of calls, since virtual cores move and only neighbours in time compare.
 *
 * With `bare`, on two ranks, the peer is a floor instead: one pass over the ranks' inputs where they lie.
 * It needs no flag, since the loop's barriers keep those steady.
 *
 * Rank 0 prints `library VERSION`, and for each pair of blocks `pair BYTES PEER_US ALLFOLD_US HOP_US`:
 * the mean over each block of the slowest rank's time, and a cache line's trip from rank to rank.
 * A wrong element ends the job.
 */

#include <allfold.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A block is long enough to average over, and short enough for the cores to stay where they are. */
static const double BLOCK_SECONDS = 0.010;
enum { MOST_CALLS = 1 << 17, HOPS = 200 };
/* The inputs repeat after so many elements. It is prime, so that no misplaced piece goes unnoticed. */
enum { PERIOD = 509 };
enum { PAGE = 4096 };

enum collective { ALLREDUCE, REDUCE, SCAN, EXSCAN, REDUCE_SCATTER, COLLECTIVES };
static const char *const NAMES[] = {"allreduce", "reduce", "scan", "exscan", "reduce-scatter"};
enum side { PEER, ALLFOLD };

static enum collective collective;
static int rank, ranks, is_crowded, is_bare;
static allfold_comm *comm;
/* Each side's. Plain ones are the same for both. */
static double *inputs[2], *outputs[2];
/* Where the floor finds each rank's input. */
static double *exposed[2];
/* Two periods of this rank's input and of its result, so that one can be read from any start. */
static double mine[2 * PERIOD], right[2 * PERIOD];
static struct arrival {
    _Alignas(128) atomic_long barriers;
} *arrivals;

static void fail(const char *why) {
    fprintf(stderr, "race: rank %d: %s\n", rank, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(int code) {
    if (code != 0) fail(allfold_last_error());
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int least(int a, int b) { return a < b ? a : b; }

static void barrier(void) {
    static long barriers;
    atomic_store_explicit(&arrivals[rank].barriers, ++barriers, memory_order_release);
    for (int other = 0; other < ranks; other++)
        while (other != rank && atomic_load_explicit(&arrivals[other].barriers, memory_order_acquire) < barriers)
            if (is_crowded) sched_yield();
}

static void call_peer(const double *in, double *out, int count) {
    MPI_Comm all = MPI_COMM_WORLD;
    switch (collective) {
    case ALLREDUCE: MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, all); break;
    case REDUCE: MPI_Reduce(in, out, count, MPI_DOUBLE, MPI_SUM, 0, all); break;
    case SCAN: MPI_Scan(in, out, count, MPI_DOUBLE, MPI_SUM, all); break;
    case EXSCAN: MPI_Exscan(in, out, count, MPI_DOUBLE, MPI_SUM, all); break;
    default: MPI_Reduce_scatter_block(in, out, count, MPI_DOUBLE, MPI_SUM, all);
    }
}

static void call_allfold(const double *in, double *out, int count) {
    switch (collective) {
    case ALLREDUCE: check(allfold_allreduce(comm, in, out, count, ALLFOLD_F64, ALLFOLD_SUM)); break;
    case REDUCE: check(allfold_reduce(comm, in, out, count, ALLFOLD_F64, ALLFOLD_SUM, 0)); break;
    case SCAN: check(allfold_scan(comm, in, out, count, ALLFOLD_F64, ALLFOLD_SUM)); break;
    case EXSCAN: check(allfold_exscan(comm, in, out, count, ALLFOLD_F64, ALLFOLD_SUM)); break;
    default: check(allfold_reduce_scatter_block(comm, in, out, count, ALLFOLD_F64, ALLFOLD_SUM));
    }
}

/* This rank's result is the sum over so many of the first ranks. */
static int operands(void) {
    if (collective == REDUCE && rank > 0) return 0;
    return collective == SCAN ? rank + 1 : collective == EXSCAN ? rank : ranks;
}

static void call_bare(const double *in, double *restrict out, int count) {
    (void)in;
    int first = collective == REDUCE_SCATTER ? rank * count : 0;
    const double *a = exposed[0] + first, *b = exposed[1] + first;
    if (operands() == 1) memcpy(out, a, sizeof(double) * count);
    if (operands() == 2)
        for (int i = 0; i < count; i++) out[i] = a[i] + b[i];
}

/* Returns the seconds that one call on an input of `count` elements took on this rank. */
static double measure(enum side side, int count) {
    static int start;
    double *in = inputs[side], *out = outputs[side];
    int results = collective == REDUCE_SCATTER ? count / ranks : count;
    start = (start + 1) % PERIOD;
    for (int at = 0; at < count; at += PERIOD)
        memcpy(in + at, mine + start, sizeof(double) * least(PERIOD, count - at));

    barrier();
    double began = now();
    (side == ALLFOLD ? call_allfold : is_bare ? call_bare : call_peer)(in, out, results);
    double seconds = now() - began;
    /* Or else a rank that is done would take the core, or the cache, of one that is not. */
    barrier();

    const double *expected = right + (start + (results < count ? rank * results : 0)) % PERIOD;
    for (int at = 0; at < results && operands() > 0; at += PERIOD)
        if (memcmp(out + at, expected, sizeof(double) * least(PERIOD, results - at)) != 0)
            fail(side == PEER ? "the peer's result is wrong" : "allfold's result is wrong");
    return seconds;
}

/* Returns the mean time of `*calls` calls, and sets that to how many make a block. */
static double block(enum side side, int count, int *calls) {
    static double times[MOST_CALLS + 1];
    int made = *calls;
    /* The caches hold what the other side has left. */
    measure(side, count);
    double began = now(), sum = 0;
    for (int call = 0; call < made; call++) times[call] = measure(side, count);
    times[made] = now() - began;
    MPI_Allreduce(MPI_IN_PLACE, times, made + 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int call = 0; call < made; call++) sum += times[call];
    *calls = least(1 + (int)(BLOCK_SECONDS / times[made] * made), MOST_CALLS);
    return sum / made;
}

static double hop(void) {
    barrier();
    double began = now();
    for (int hops = 0; hops < HOPS; hops++) barrier();
    return (now() - began) / HOPS;
}

static void race(int bytes, int pairs) {
    int count = bytes / (int)sizeof(double), calls[2] = {1, 1};
    /* The first two pairs warm up, and find out how many calls make a block. */
    for (int pair = -2; pair < pairs; pair++) {
        double times[2];
        enum side first = pair & 1;
        times[first] = block(first, count, &calls[first]);
        double trip = hop();
        times[!first] = block(!first, count, &calls[!first]);
        if (rank == 0 && pair >= 0)
            printf("pair %d %.4f %.4f %.4f\n", bytes, times[PEER] * 1e6, times[ALLFOLD] * 1e6, trip * 1e6);
    }
}

/* Shared vectors come from each library's own allocator. Every page is touched before any call is timed. */
static void allocate(double *vectors[2], size_t bytes, int is_shared) {
    if (is_shared) {
        MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &vectors[PEER]);
        check(allfold_buffer_alloc(comm, bytes, (void **)&vectors[ALLFOLD]));
    } else {
        vectors[PEER] = vectors[ALLFOLD] = aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
        if (vectors[PEER] == NULL) fail("out of memory");
    }
    memset(vectors[PEER], 0xff, bytes);
    memset(vectors[ALLFOLD], 0xff, bytes);
}

/* Gives the floor an input that the other rank can read. Returns the window that holds it. */
static MPI_Win expose(size_t bytes) {
    MPI_Win window;
    MPI_Aint length = (MPI_Aint)(bytes / PAGE + 2) * PAGE;
    int unit;
    char *start;
    MPI_Win_allocate_shared(length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &start, &window);
    for (int owner = 0; owner < 2; owner++) {
        MPI_Win_shared_query(window, owner, &length, &unit, &start);
        exposed[owner] = (double *)(start + -(size_t)start % PAGE);
    }
    inputs[PEER] = memset(exposed[rank], 0xff, bytes);
    return window;
}

static int exchange(const void *part, void *all, size_t bytes, void *context) {
    (void)context;
    return MPI_Allgather(part, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

/* Returns the window that holds the barrier. */
static MPI_Win connect_ranks(void) {
    allfold_startup startup = {.rank = rank, .size = ranks, .exchange = exchange, .read_environment = 1};
    check(allfold_connect(&startup, &comm));

    MPI_Win window;
    MPI_Aint bytes = rank == 0 ? (ranks + 1) * (MPI_Aint)sizeof *arrivals : 0;
    int unit;
    char *start;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &start, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &start);
    arrivals = (struct arrival *)(start + -(size_t)start % sizeof *arrivals);
    atomic_store(&arrivals[rank].barriers, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    return window;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 6) fail("usage: race mpi|bare COLLECTIVE plain|shared PAIRS BYTES...");
    is_bare = strcmp(argv[1], "bare") == 0;
    if (is_bare && ranks != 2) fail("the floor is for two ranks");
    while (collective < COLLECTIVES && strcmp(argv[2], NAMES[collective]) != 0) collective++;
    if (collective == COLLECTIVES) fail("no such collective");
    is_crowded = getenv("RACE_CROWDED") != NULL;
    MPI_Win window = connect_ranks();

    int most = 0;
    for (int i = 5; i < argc; i++) most = atoi(argv[i]) > most ? atoi(argv[i]) : most;
    allocate(inputs, most, strcmp(argv[3], "shared") == 0);
    allocate(outputs, most, strcmp(argv[3], "shared") == 0);
    MPI_Win floor_window = is_bare ? expose(most) : MPI_WIN_NULL;
    /* Whole numbers, whose sum is the same in any order. */
    for (int i = 0; i < 2 * PERIOD; i++) {
        mine[i] = (1 + i % PERIOD) * (rank + 1);
        right[i] = (1 + i % PERIOD) * (operands() * (operands() + 1) / 2);
    }

    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("library %.*s\n", (int)strcspn(version, ",\n"), version);
    for (int i = 5; i < argc; i++) race(atoi(argv[i]), atoi(argv[4]));

    check(allfold_finish(comm));
    allfold_free(comm);
    if (is_bare) MPI_Win_free(&floor_window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
