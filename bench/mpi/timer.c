/* A library to preload before any other. At exit it prints the time that its process has spent inside each of MPI's
 * blocking collectives. It passes every argument on as a machine word, and needs no MPI to build.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#define COLLECTIVES(X)                                                                                   \
    X(Allreduce) X(Reduce) X(Scan) X(Exscan) X(Reduce_scatter) X(Reduce_scatter_block) X(Barrier) X(Bcast) \
    X(Allgather) X(Allgatherv) X(Gather) X(Gatherv) X(Scatter) X(Scatterv) X(Alltoall) X(Alltoallv) X(Alltoallw)

typedef int collective(long, long, long, long, long, long, long, long, long);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Fortran's layer calls the PMPI_ names. */
#define DEFINE(name)                                                                                     \
    static double seconds_in_##name;                                                                     \
    static long calls_of_##name;                                                                         \
    int PMPI_##name(long a, long b, long c, long d, long e, long f, long g, long h, long i) {            \
        static collective *next;                                                                         \
        if (!next) next = (collective *)dlsym(RTLD_NEXT, "PMPI_" #name);                                 \
        double began = now();                                                                            \
        int code = next(a, b, c, d, e, f, g, h, i);                                                      \
        seconds_in_##name += now() - began;                                                              \
        calls_of_##name++;                                                                               \
        return code;                                                                                     \
    }                                                                                                    \
    collective MPI_##name __attribute__((alias("PMPI_" #name)));
COLLECTIVES(DEFINE)

#define PRINT(name) \
    if (calls_of_##name) fprintf(stderr, "timer: " #name " %ld calls %.9f s\n", calls_of_##name, seconds_in_##name);
__attribute__((destructor)) static void print(void) { COLLECTIVES(PRINT) }
