/* What newer MPICH adds to the standard is left to it. */

#include "check.h"
#include <pthread.h>

static MPI_Comm threads;

static void *work(void *unused) {
    int one = 1, sum;
    MPIX_Threadcomm_start(threads);
    FORWARDED(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, threads));
    FORWARDED(MPI_Barrier(threads));
    CHECK(sum == 2 * size);
    MPIX_Threadcomm_finish(threads);
    return unused;
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    reduce_on(MPI_COMM_WORLD, 0);
    int is_equal = 0;
    FORWARDED(MPI_Allreduce(&size, &is_equal, 1, MPI_INT, MPIX_EQUAL, MPI_COMM_WORLD));
    CHECK(is_equal);

    pthread_t other;
    MPIX_Threadcomm_init(MPI_COMM_WORLD, 2, &threads);
    CHECK(pthread_create(&other, NULL, work, NULL) == 0);
    work(NULL);
    CHECK(pthread_join(other, NULL) == 0);
    MPIX_Threadcomm_free(&threads);
    return end();
}
