/* Threads reduce on separate communicators at once, and make and free them meanwhile. */

#include "check.h"
#include <pthread.h>

enum { THREADS = 3 };

static MPI_Comm comms[THREADS];

static void *work(void *own) {
    MPI_Comm *comm = own, twin;
    for (long turn = 0; turn < 5; turn++) {
        MPI_Comm_dup(*comm, &twin);
        for (long call = 0; call < 400; call++) reduce_on(call % 2 ? *comm : twin, call * THREADS + (comm - comms));
        MPI_Comm_free(&twin);
    }
    return NULL;
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[t]);
    for (int t = 0; t < THREADS; t++) CHECK(pthread_create(&threads[t], NULL, work, &comms[t]) == 0);
    for (int t = 0; t < THREADS; t++) CHECK(pthread_join(threads[t], NULL) == 0);
    return end();
}
