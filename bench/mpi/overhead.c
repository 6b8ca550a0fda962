/* Usage: mpiexec -n 2 env LD_PRELOAD=liballfold_mpi.so overhead
 *
 * Times an allreduce of one double through the C API, as a persistent call, and through the drop-in. They
 * take turns in blocks of calls, and what each adds is the median over the turns of its difference from the
 * C API. A segment's place in the cache moves its latency, so each way goes round several communicators.
 */

#include <allfold.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COMMUNICATORS = 16, TURNS = 30 * COMMUNICATORS, CALLS = 5000 };
enum way { C_API, C_API_AGAIN, PERSISTENT, DROP_IN, WAYS };
static const char *const NAMES[WAYS] = {"C API", "C API again", "persistent", "drop-in"};

static double input, output;
static int ranks;
static struct {
    allfold_comm *ours[WAYS];
    allfold_request *request;
    MPI_Comm theirs;
} lanes[COMMUNICATORS];

static void require(int holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "overhead: %s %s\n", problem, allfold_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int exchange(const void *mine, void *all, size_t bytes, void *context) {
    (void)context;
    return MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

/* Returns the nanoseconds that a call took. */
static double block(enum way way, int lane) {
    allfold_comm *comm = lanes[lane].ours[way];
    int wrong = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime();
    for (int call = 0; call < CALLS; call++) {
        input = call;
        if (way == DROP_IN) wrong |= MPI_Allreduce(&input, &output, 1, MPI_DOUBLE, MPI_SUM, lanes[lane].theirs);
        else if (way == PERSISTENT) wrong |= allfold_restart(comm, lanes[lane].request) | allfold_wait(lanes[lane].request);
        else wrong |= allfold_allreduce(comm, &input, &output, 1, ALLFOLD_F64, ALLFOLD_SUM);
        wrong |= output != call * ranks;
    }
    double seconds = MPI_Wtime() - began;
    require(!wrong, "a call went wrong.");
    return seconds * 1e9 / CALLS;
}

static int rising(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(void) {
    MPI_Init(NULL, NULL);
    allfold_startup startup = {.exchange = exchange, .read_environment = 1};
    MPI_Comm_rank(MPI_COMM_WORLD, &startup.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    startup.size = ranks;
    allfold_call call = {.collective = ALLFOLD_ALLREDUCE, .input = &input, .output = &output, .count = 1,
                         .type = ALLFOLD_F64, .op = ALLFOLD_SUM};
    for (int lane = 0; lane < COMMUNICATORS; lane++) {
        for (enum way way = 0; way < DROP_IN; way++)
            require(!allfold_connect(&startup, &lanes[lane].ours[way]), "cannot connect:");
        require(!allfold_prepare(lanes[lane].ours[PERSISTENT], &call, &lanes[lane].request), "cannot prepare:");
        MPI_Comm_dup(MPI_COMM_WORLD, &lanes[lane].theirs);
        for (enum way way = 0; way < WAYS; way++) block(way, lane);
    }

    static double times[WAYS][TURNS], added[WAYS][TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        for (int step = 0; step < WAYS; step++) {
            enum way way = (step + turn / COMMUNICATORS) % WAYS;
            times[way][turn] = block(way, turn % COMMUNICATORS);
        }
        for (enum way way = 0; way < WAYS; way++) added[way][turn] = times[way][turn] - times[C_API][turn];
    }
    for (enum way way = 0; way < WAYS && startup.rank == 0; way++) {
        qsort(times[way], TURNS, sizeof(double), rising);
        qsort(added[way], TURNS, sizeof(double), rising);
        printf("%-12s %6.1f ns, adds %5.1f (quartiles %.1f and %.1f)\n", NAMES[way], times[way][TURNS / 2],
               added[way][TURNS / 2], added[way][TURNS / 4], added[way][TURNS * 3 / 4]);
    }
    return MPI_Finalize();
}
