/* A job of two spawns a rank that does not have the drop-in, and reduces with it. */

#include "check.h"

int main(int argc, char **argv) {
    (void)argc;
    begin(MPI_THREAD_SINGLE);
    MPI_Comm others, all;
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL, one = 1;
    if (!is_child) MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(others, is_child, &all);
    FORWARDED(MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, all));
    CHECK(one == 3);
    reduce_on(MPI_COMM_WORLD, 0);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
    return is_child ? MPI_Finalize() : end();
}
