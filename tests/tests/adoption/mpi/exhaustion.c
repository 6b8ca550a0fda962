/* Usage: exhaustion MOST
 *
 * Holds as many communicators as MPI gives, up to MOST, and reduces on each when it is new and when all are there.
 */

#include "check.h"
#include <sys/statvfs.h>

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    static MPI_Comm comms[4096];
    int held = 0, most = atoi(argv[argc - 1]);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (; held < most && MPI_Comm_dup(MPI_COMM_WORLD, &comms[held]) == MPI_SUCCESS; held++)
        if (held % 2) reduce_on(comms[held], held);
    for (int c = 0; c < held; c++) reduce_on(comms[c], c);
    struct statvfs folder;
    CHECK(statvfs("/dev/shm", &folder) == 0);
    if (rank == 0) printf("held %d\n/dev/shm uses %lu KiB\n", held, (folder.f_blocks - folder.f_bfree) * folder.f_frsize >> 10);
    return end();
}
