/* Usage: faults [fatal]
 *
 * What MPI answers with a wrong result or a hang goes to the error handler, on two ranks.
 */

#include "check.h"

static int raised;

static void count_errors(MPI_Comm *comm, int *code, ...) {
    (void)comm, (void)code;
    raised++;
}

static void fails(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    CHECK(code != MPI_SUCCESS && raised == 1);
    MPI_Error_string(code, text, &length);
    if (!strstr(text, words)) fprintf(stderr, "%s\n", text);
    CHECK(strstr(text, words));
    handled++;
    raised = 0;
}

static MPI_Comm fresh(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    reduce_on(comm, 0);
    return comm;
}

int main(int argc, char **argv) {
    (void)argv;
    begin(MPI_THREAD_SINGLE);
    static double in[1 << 20], out[1 << 20];
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_errors, &handler);
    if (argc == 1) MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);

    MPI_Comm comm = fresh();
    for (int again = 0; again < 2; again++)
        fails(MPI_Allreduce(in, out, 1, MPI_DOUBLE, rank ? MPI_MAX : MPI_SUM, comm),
              "allfold: rank 1 called allreduce(max, 1 x f64) but rank 0 called allreduce(sum, 1 x f64)");
    MPI_Comm_free(&comm);

    comm = fresh();
    fails(MPI_Allreduce(in, out, rank ? COUNT(in) : 1, MPI_DOUBLE, MPI_SUM, comm), "1048576 x f64");
    /* Both only wait. */
    fails(MPI_Reduce(in, out, 1, MPI_DOUBLE, MPI_SUM, rank, fresh()), "root 1) but rank 0 called");
    fails(MPI_Allreduce(rank ? NULL : in, out, 1, MPI_DOUBLE, MPI_SUM, fresh()),
          "rank 1 passed a null buffer but rank 0 called allreduce(sum, 1 x f64)");

    comm = fresh();
    if (rank == 0) fails(MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, comm), "rank 1 left");
    MPI_Errhandler_free(&handler);
    return end();
}
