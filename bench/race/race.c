/* Usage: mpiexec -n RANKS race LOOP PATTERN COLLECTIVE plain|shared ROUNDS BYTES,... CONTESTANT...
 *
 * Times calls on one host. All contestants run in the same processes and through the same loop. In each
 * round, each contestant makes one block of calls. Only blocks of one round should be compared, because a hypervisor
 * moves virtual cores. A wrong element ends the job. calls.h lists the patterns and the collectives.
 *
 *   mpi              the MPI library that the program is linked with, or a drop-in that is preloaded
 *   pmpi             that library itself, beneath a drop-in that is preloaded
 *   allfold=FILE     the C API of that liballfold.so; several builds can take part
 *   persistent=FILE  the same, with persistent calls whatever the pattern
 *   bare             a floor: the least work that the call needs, on vectors in shared memory; see bare.h
 *
 * Rank 0 prints `library VERSION`, and then `round BYTES CALLS BARRIER_US US...` for each round. CALLS is the length
 * of the first contestant's block. BARRIER_US shows how far apart the cores are. Each contestant has one US.
 */

#define _GNU_SOURCE
#include "bare.h"
#include "calls.h"
#include "moves.h"
#include "vectors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 1 << 17, MOST_CONTESTANTS = 8, TIMED_BARRIERS = 200, PAGE = 4096 };

/* What a block does. A call's time is the slowest rank's.
 *
 *   isolated      new input, this program's barrier, timed call, barrier, check; the mean call
 *   sweep         new input, MPI_Barrier, timed call, check, as in `allfold bench`; the median call
 *   back-to-back  sums of one element with nothing between them, timed as a whole; the mean call
 *   no-barrier    new input, barrier, timed calls with nothing between them, check; the mean call
 */
static enum { ISOLATED, SWEEP, BACK_TO_BACK, NO_BARRIER } loop;
static const char *const LOOPS[] = {"isolated", "sweep", "back-to-back", "no-barrier", NULL};
static const struct plan {
    /* A longer block averages over more calls, but the cores are more likely to move during a round. */
    double seconds;
    int least_calls;
    /* The cache sets that a communicator's memory falls in move its latency by nanoseconds. Several average that. */
    int communicators;
} PLANS[] = {{0.010, 1, 1}, {0.120, 20, 1}, {0, 5000, MOST_COMMUNICATORS}, {0.040, 4, 1}},
  WARM_UP = {0.010, 1, 0};
/* The blocks of a move are shorter by this factor, which trades some noise for a shorter race. */
static const double MOVE_BLOCK_FACTOR = 0.4;

#define LOAD(name) if (!(c->name = dlsym(c->library, "allfold_" #name))) fail(c->label, dlerror());

/* Returns the seconds that `call` took on this rank, `repeats` times in a row. A ping-pong counts half. */
static double time_call(struct contestant *c, int comm, const struct call *call, int repeats) {
    write_input(c, call);
    if (loop == SWEEP) MPI_Barrier(MPI_COMM_WORLD);
    else barrier();
    double began = now();
    for (int repeat = 0; repeat < repeats; repeat++) c->call(c, comm, call);
    double ended = now();
    if (collective == BARRIER) arrivals[rank].entered = began;
    if (c->has_idle_ranks) sleep_until_all_are_done();
    /* Keeps a rank that has finished from taking the core, or the cache, of a rank that has not. */
    if (loop != SWEEP) barrier();

    if (collective == BARRIER) check_barrier(c, ended);
    else if (is_move()) check_move(c, call);
    else check_reduction(c, call);
    /* The bare code copies in both directions at once, so its time is already that of one direction. */
    return (ended - began) / (collective == PING_PONG && c->call != call_bare_move ? 2 : 1);
}

static struct call next_call(int count, uint64_t *random) {
    return is_move() ? next_move(count) : next_reduction(count, random);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Runs one block, and returns its time per call in seconds. */
static double time_block(struct contestant *c, int comm, int count, struct plan plan) {
    static double times[MOST_CALLS + 1];
    if (is_move()) plan.seconds *= MOVE_BLOCK_FACTOR;
    int calls = least(1 + (int)(plan.seconds / c->pace), MOST_CALLS);
    c->calls = calls = calls < plan.least_calls ? plan.least_calls : calls;
    int samples = loop == ISOLATED || loop == SWEEP ? calls : 0;
    struct call call = next_call(count, &c->random);
    /* The first call is not counted, because the caches hold the previous contestant's data. */
    time_call(c, comm, &call, 1);
    double began = now(), sum = 0;
    for (int index = 0; index < samples; index++) {
        call = next_call(count, &c->random);
        times[index] = time_call(c, comm, &call, 1);
    }
    for (int index = 0; loop == BACK_TO_BACK && index < calls; index++) {
        *c->input = index;
        c->call(c, comm, &call);
        if (*c->output != index * ranks) fail(c->label, "the result is wrong");
    }
    times[samples] = loop == NO_BARRIER ? time_call(c, comm, &call, calls) : now() - began;
    own_functions.Allreduce(MPI_IN_PLACE, times, samples + 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    c->pace = times[samples] / calls;
    if (samples == 0) return c->pace;
    if (loop == SWEEP) qsort(times, calls, sizeof(double), ascending);
    for (int index = 0; index < calls; index++) sum += times[index];
    return loop == SWEEP ? times[(calls - 1) / 2] : sum / calls;
}

static double time_barrier(void) {
    barrier();
    double began = now();
    for (int i = 0; i < TIMED_BARRIERS; i++) barrier();
    return (now() - began) / TIMED_BARRIERS;
}

static void time_size(struct contestant *all, int contestants, int bytes, int rounds) {
    int comms = PLANS[loop].communicators, warm_up = 2 * comms;
    for (int i = 0; i < contestants; i++) all[i].pace = 1;
    for (int round = 0; round < warm_up + rounds; round++) {
        double times[MOST_CONTESTANTS], barrier_time = 0;
        for (int turn = 0; turn < contestants; turn++) {
            int i = (turn + round / comms) % contestants;
            /* Every contestant's block starts with the same calls. */
            all[i].random = round;
            times[i] = time_block(&all[i], round % comms, bytes / 8, round < warm_up ? WARM_UP : PLANS[loop]);
            if (turn == 0) barrier_time = time_barrier();
        }
        if (rank > 0 || round < warm_up) continue;
        printf("round %d %d %.4f", bytes, all[0].calls, barrier_time * 1e6);
        for (int i = 0; i < contestants; i++) printf(" %.4f", times[i] * 1e6);
        puts("");
    }
    for (int i = 0; i < contestants; i++) free_requests(&all[i]);
}

/* A shared vector comes from the contestant's own allocator. Every page is touched before any call is timed. */
static double *allocate(struct contestant *sharer, size_t bytes) {
    void *vector = NULL;
    if (sharer == NULL) vector = aligned_alloc(PAGE, bytes);
    else if (sharer->library) check(sharer, sharer->buffer_alloc(sharer->comms[0], bytes, &vector));
    else MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &vector);
    if (vector == NULL) fail("the vectors", "out of memory; ask for shorter ones");
    return memset(vector, 0xff, bytes);
}

static int exchange(const void *part, void *all, size_t bytes, void *context) {
    (void)context;
    return MPI_Allgather(part, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

/* The drop-in replaces the PMPI names too, so the library's own functions are looked up in the library's file. */
static void find_own_functions(void) {
    Dl_info file;
    if (!dladdr(dlsym(RTLD_NEXT, "PMPI_Get_version"), &file)) fail("the MPI library", "is not a shared library");
    void *library = dlopen(file.dli_fname, RTLD_NOW | RTLD_NOLOAD);
#define FIND(name) if (!library || !(own_functions.name = dlsym(library, "PMPI_" #name))) fail("MPI", dlerror());
    MPI_FUNCTIONS(FIND)
}

/* Makes a contestant's communicators, and gives it the `plain` vectors or, if there are none, shared vectors. */
static void set_up(struct contestant *c, const char *name, double *plain[2], size_t bytes) {
    int comms = PLANS[loop].communicators;
    *c = (struct contestant){.label = name, .call = is_move() ? move_mpi : call_mpi, .mpi = {MPI_COMM_WORLD}};
    c->is_persistent = pattern == PERSISTENT || strstr(name, "persistent=") == name;
    if (strcmp(name, "mpi") == 0 || strcmp(name, "pmpi") == 0) {
        c->functions = name[0] == 'p' ? own_functions : preloaded_functions;
        if (name[0] == 'p' && own_functions.Allreduce == PMPI_Allreduce)
            fail(name, "needs a preloaded drop-in to differ from mpi");
        MPI_Op_create(add, 1, &c->own_sum);
        /* Like a program's, the communicator has reduced before it is duplicated. */
        c->functions.Allreduce(MPI_IN_PLACE, &(double){0}, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        for (int comm = 1; comm < comms; comm++) MPI_Comm_dup(MPI_COMM_WORLD, &c->mpi[comm]);
    } else if (strcmp(name, "bare") == 0 && ranks == 2 && loop == ISOLATED && pattern != MIX) {
        set_up_bare(c, bytes);
    } else if (strcmp(name, "bare") == 0 && crowded_cores > 0 && loop == NO_BARRIER && pattern == REPEATED &&
               !is_move() && collective != REDUCE) {
        set_up_crowded(c, bytes);
    } else if (strstr(name, "allfold=") == name || strstr(name, "persistent=") == name) {
        c->call = is_move() ? move_allfold : call_allfold;
        /* RTLD_LOCAL keeps the symbols of two builds apart. */
        if (!(c->library = dlopen(strchr(name, '=') + 1, RTLD_NOW | RTLD_LOCAL))) fail(name, dlerror());
        ALLFOLD_FUNCTIONS(LOAD)
        /* An older build has the reductions, but lacks some moves. */
        if (collective == BARRIER) LOAD(barrier)
        if (collective == BROADCAST) LOAD(broadcast)
        if (collective == ALLGATHER) LOAD(allgather)
        if (collective > ALLGATHER) { ALLFOLD_MOVES(LOAD) }
        allfold_startup startup = {.rank = rank, .size = ranks, .exchange = exchange, .read_environment = 1};
        for (int comm = 0; comm < comms; comm++) check(c, c->connect(&startup, &c->comms[comm]));
    } else {
        fail(name, "no such contestant for this loop, pattern and number of ranks");
    }
    if (!c->input) c->input = plain[0] ? plain[0] : allocate(c, bytes);
    if (!c->output) c->output = plain[1] ? plain[1] : allocate(c, bytes);
}

static int index_of(const char *word, const char *const *words) {
    int index = 0;
    while (words[index] && strcmp(word, words[index]) != 0) index++;
    if (words[index] == NULL) fail(word, "no such loop, pattern or collective");
    return index;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    find_own_functions();
    int contestants = argc - 7;
    if (contestants < 1 || contestants > MOST_CONTESTANTS)
        fail("usage", "race LOOP PATTERN COLLECTIVE plain|shared ROUNDS BYTES,... CONTESTANT...");
    loop = index_of(argv[1], LOOPS);
    pattern = index_of(argv[2], PATTERNS);
    collective = index_of(argv[3], COLLECTIVES);
    if (is_move() && (loop != ISOLATED || pattern != REPEATED)) fail(argv[3], "is only isolated and repeated");
    crowded_cores = getenv("RACE_CROWDED") ? atoi(getenv("RACE_CROWDED")) : 0;
    arrivals = share(ranks * sizeof *arrivals);

    /* The sizes rise, so the last is the largest. A barrier's size is 0, and its vectors get a page. */
    const char *comma = strrchr(argv[6], ',');
    size_t elements = most_elements(atoi(comma ? comma + 1 : argv[6]) / 8);
    size_t bytes = elements == 0 ? PAGE : (8 * elements + PAGE - 1) / PAGE * PAGE;
    double *plain[2] = {NULL, NULL};
    for (int i = 0; i < 2 && strcmp(argv[4], "shared") != 0; i++) plain[i] = allocate(NULL, bytes);
    static struct contestant all[MOST_CONTESTANTS];
    for (int i = 0; i < contestants; i++) set_up(&all[i], argv[7 + i], plain, bytes);

    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("library %.*s\n", (int)strcspn(version, ",\n"), version);
    for (char *sizes = argv[6]; sizes;) time_size(all, contestants, atoi(strsep(&sizes, ",")), atoi(argv[5]));

    for (struct contestant *c = all; c < all + contestants; c++)
        for (int comm = 0; c->library && comm < PLANS[loop].communicators; comm++) {
            check(c, c->finish(c->comms[comm]));
            c->free(c->comms[comm]);
        }
    return MPI_Finalize();
}
