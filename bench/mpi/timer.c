/* A library to preload before any other. It logs when its process enters and leaves each of MPI's blocking
 * collectives, and at exit writes the log to `calls-RANK`. A line has the function, the communicator's size, and the
 * two times in seconds.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Each with the position of its communicator. Every argument is passed on as a machine word. */
#define COLLECTIVES(X)                                                                                   \
    X(Allreduce, f) X(Reduce, g) X(Scan, f) X(Exscan, f) X(Reduce_scatter, f) X(Reduce_scatter_block, f) \
    X(Barrier, a) X(Bcast, e) X(Allgather, g) X(Allgatherv, h) X(Gather, h) X(Gatherv, i) X(Scatter, h)  \
    X(Scatterv, i) X(Alltoall, g) X(Alltoallv, i) X(Alltoallw, i)

enum { MOST_CALLS = 1 << 22 };

typedef int collective(long, long, long, long, long, long, long, long, long);
int PMPI_Comm_size(long comm, int *size) __attribute__((weak));

static struct call {
    const char *function;
    int ranks;
    double entered, left;
} calls[MOST_CALLS], *next_call = calls;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Fortran's layer calls the PMPI_ names. */
#define DEFINE(name, comm)                                                                               \
    int PMPI_##name(long a, long b, long c, long d, long e, long f, long g, long h, long i) {            \
        static collective *original;                                                                     \
        if (!original) original = (collective *)dlsym(RTLD_NEXT, "PMPI_" #name);                         \
        if (next_call == calls + MOST_CALLS) abort();                                                    \
        struct call *call = next_call++;                                                                 \
        call->function = #name;                                                                          \
        PMPI_Comm_size(comm, &call->ranks);                                                              \
        call->entered = now();                                                                           \
        int code = original(a, b, c, d, e, f, g, h, i);                                                  \
        call->left = now();                                                                              \
        return code;                                                                                     \
    }                                                                                                    \
    collective MPI_##name __attribute__((alias("PMPI_" #name)));
COLLECTIVES(DEFINE)

__attribute__((destructor)) static void write_log(void) {
    if (next_call == calls) return;
    char name[32];
    snprintf(name, sizeof name, "calls-%s", getenv("OMPI_COMM_WORLD_RANK"));
    FILE *log = fopen(name, "w");
    for (struct call *call = calls; call < next_call; call++)
        fprintf(log, "%s %d %.9f %.9f\n", call->function, call->ranks, call->entered, call->left);
    fclose(log);
}
