/* Duplicates of a communicator that has reduced get idle engines, whichever ranks have freed them. */

#include "check.h"

static int refuse(MPI_Comm comm, int key, void *extra, void *in, void *out, int *is_copied) {
    (void)comm, (void)key, (void)extra, (void)in, (void)out;
    *is_copied = 0;
    return MPI_ERR_OTHER;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm pair[2], kept[300];
    reduce_on(MPI_COMM_WORLD, 0);
    for (int turn = 0; turn < 300; turn++) {
        for (int c = 0; c < 2; c++) MPI_Comm_dup(MPI_COMM_WORLD, &pair[c]);
        for (int c = 0; c < 2; c++) reduce_on(pair[c], turn + c);
        /* In odd turns the ranks' newest idle engines differ. */
        for (int c = 0; c < 2; c++) MPI_Comm_free(&pair[(c + turn * rank) % 2]);
        /* These never reduce, and must not use the engines up. */
        if (turn >= 20) MPI_Comm_dup(MPI_COMM_WORLD, &kept[turn]);
    }
    /* A duplicate that fails leaves its parent whole. */
    int key;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_create_keyval(refuse, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
    CHECK(MPI_Comm_dup(MPI_COMM_WORLD, &pair[0]) != MPI_SUCCESS);
    reduce_on(MPI_COMM_WORLD, 1);
    return end();
}
