/* Starts from an MPI communicator. The other rank runs fortran/from_mpi.f90, which makes the same calls. */

#include "check.h"
#include <allfold_mpi.h>

enum { BYTES = 16 << 20 };

int main(void) {
    FAILS(allfold_init_mpi(MPI_COMM_WORLD, &world), ALLFOLD_ERR_ARGUMENT, "MPI is not running");
    MPI_Init(NULL, NULL);
    FAILS(allfold_init_mpi(MPI_COMM_NULL, &world), ALLFOLD_ERR_ARGUMENT, "intracommunicator");
    MPI_Comm reversed, inter;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &inter);
    FAILS(allfold_init_mpi(inter, &world), ALLFOLD_ERR_ARGUMENT, "intracommunicator");
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    OK(allfold_init_mpi(reversed, &world));
    MPI_Comm_free(&reversed);
    CHECK(allfold_size(world) == 2 && allfold_rank(world) == 1 - rank);

    /* The receiver comes to the sum only if the sender advances its message from inside the sum. */
    static char message[BYTES];
    for (int sender = 0; sender < 2; sender++) {
        MPI_Request request = MPI_REQUEST_NULL;
        double sum;
        if (rank == sender) MPI_Isend(message, BYTES, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
        else MPI_Recv(message, BYTES, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        OK(allfold_exact_sum(world, (double[]){1e300, 1}, 2, &sum));
        CHECK(sum == 3);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return leave();
}
