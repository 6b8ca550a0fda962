/* Usage: mpiexec -n RANKS allreduce BYTES...
 *
 * Times MPI_Allreduce on a sum of doubles as `allfold bench allreduce` times its own (../src/sweep):
 * new input, barrier, timed call, output read and checked. A call's time is the slowest rank's.
 * Rank 0 prints a line for each size: `row BYTES CALLS MEDIAN_US WRONG_ELEMENTS`.
 */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* These three are allfold's: ../src/check has the pattern, and ../src/sweep the budgets. */
enum { PERIOD = 509 };
static const struct budget {
    double seconds;
    int least_calls;
} WARM_UP = {0.015, 2}, MEASURE = {0.120, 20};

struct workload {
    double *input, *output;
    int count;
    /* Where in the patterns the vector starts. */
    int start;
    long wrong;
    /* Two periods, so that one can be read from any start. */
    double mine[2 * PERIOD], sum[2 * PERIOD];
};

static void out_of_memory(void) {
    fputs("allreduce: out of memory; ask for shorter vectors\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int least(int a, int b) { return a < b ? a : b; }

/* Touches every page, so that no timed call pays for a fault. */
static double *touched(size_t bytes) {
    void *vector = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (vector == MAP_FAILED) out_of_memory();
    return memset(vector, 0, bytes);
}

/* Returns the seconds that the call took on this rank. */
static double call(struct workload *w) {
    w->start = (w->start + 1) % PERIOD;
    const double *mine = w->mine + w->start, *sum = w->sum + w->start;
    for (int at = 0; at < w->count; at += PERIOD)
        memcpy(w->input + at, mine, sizeof(double) * least(PERIOD, w->count - at));

    MPI_Barrier(MPI_COMM_WORLD);
    double began = now();
    MPI_Allreduce(w->input, w->output, w->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    double seconds = now() - began;

    for (int at = 0; at < w->count; at += PERIOD) {
        int count = least(PERIOD, w->count - at);
        if (memcmp(w->output + at, sum, sizeof(double) * count) == 0) continue;
        for (int i = 0; i < count; i++) w->wrong += w->output[at + i] != sum[i];
    }
    return seconds;
}

/* Makes as many calls as fit the budget, the same number on all ranks, and returns that number. */
static int repeat(struct workload *w, struct budget budget, double **times) {
    double began = now();
    int calls = 0;
    for (int batch = budget.least_calls; batch > 0;) {
        *times = realloc(*times, sizeof(double) * (calls + batch));
        if (*times == NULL) out_of_memory();
        while (batch-- > 0) (*times)[calls++] = call(w);
        double spent = now() - began;
        MPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        /* No more than doubling, in case the first calls were unusually fast. */
        batch = least((int)((budget.seconds / spent - 1) * calls), calls);
    }
    return calls;
}

static int rising(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    size_t most = sizeof(double);
    for (int i = 1; i < argc; i++)
        if (strtoul(argv[i], NULL, 10) > most) most = strtoul(argv[i], NULL, 10);
    static struct workload w;
    w.input = touched(most);
    w.output = touched(most);
    /* Whole numbers, whose sum is the same in any order. */
    for (int i = 0; i < 2 * PERIOD; i++) {
        w.mine[i] = (1 + i % PERIOD) * (rank + 1);
        w.sum[i] = (1 + i % PERIOD) * (ranks * (ranks + 1) / 2);
    }

    double *times = NULL;
    for (int i = 1; i < argc; i++) {
        w.count = (int)(strtoul(argv[i], NULL, 10) / sizeof(double));
        w.wrong = 0;
        repeat(&w, WARM_UP, &times);
        int calls = repeat(&w, MEASURE, &times);
        MPI_Allreduce(MPI_IN_PLACE, times, calls, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &w.wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        qsort(times, calls, sizeof(double), rising);
        if (rank == 0) printf("row %s %d %.3f %ld\n", argv[i], calls, times[(calls - 1) / 2] * 1e6, w.wrong);
    }
    free(times);
    return MPI_Finalize();
}
