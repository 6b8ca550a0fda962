/* What the drop-in's tests have in common. They know nothing of allfold but the report that they expect. */

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Open MPI 4 has the persistent collectives as extensions. */
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

static int rank, size;
static _Atomic long handled, forwarded;

#define CHECK(condition)                                                                                 \
    do {                                                                                                 \
        if (condition) break;                                                                            \
        fprintf(stderr, "%s:%d: rank %d: %s\n", __FILE__, __LINE__, rank, #condition);                   \
        MPI_Abort(MPI_COMM_WORLD, 1);                                                                    \
    } while (0)

#define HANDLED(call) CHECK(((void)handled++, call) == MPI_SUCCESS)
#define FORWARDED(call) CHECK(((void)forwarded++, call) == MPI_SUCCESS)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline void begin(int threads) {
    int provided;
    MPI_Init_thread(NULL, NULL, threads, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(provided >= threads);
}

static inline int end(void) {
    MPI_Finalize();
    if (rank == 0) printf("expected: handled %ld, forwarded %ld\n", handled, forwarded);
    return 0;
}

/* Floats whose sum depends on the reduction order. */
static inline float uneven(int x, long i) {
    uint64_t bits = ((uint64_t)i * 31 + x + 1) * 0x9e3779b97f4a7c15;
    return (float)(int16_t)(bits >> 48) * (float)(1 << (bits >> 40) % 16) / 7;
}

/* Their sum over `ranks` ranks, in the documented order. */
static inline float tree_sum(int ranks, long i) {
    float level[16];
    int width = 1;
    while (width * 2 <= ranks) width *= 2;
    for (int x = 0, extra = ranks - width; x < width; x++)
        level[x] = x < extra ? uneven(2 * x, i) + uneven(2 * x + 1, i) : uneven(x + extra, i);
    while (width /= 2)
        for (int x = 0; x < width; x++) level[x] = level[2 * x] + level[2 * x + 1];
    return level[0];
}

/* One allreduce on `comm`, which must have those bits. */
static inline void reduce_on(MPI_Comm comm, long i) {
    int me, ranks;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    float value = uneven(me, i);
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, comm));
    CHECK(value == tree_sum(ranks, i));
}
