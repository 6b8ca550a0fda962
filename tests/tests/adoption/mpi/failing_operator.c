/* A request's operator fails while a later blocking call advances the request. Both calls return errors. */

#include "check.h"

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)count, (void)type;
    *(double *)inout += *(double *)in;
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Datatype vast;
    MPI_Op op;
    /* The operator must see this layout, for which there is no memory. */
    MPI_Type_create_resized(MPI_DOUBLE, 0, (MPI_Aint)1 << 60, &vast);
    MPI_Type_commit(&vast);
    MPI_Op_create(add, 1, &op);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int is_a_barrier = 0; is_a_barrier < 2; is_a_barrier++) {
        MPI_Comm comm;
        MPI_Request request;
        double in = 1, out;
        float value = 1;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        reduce_on(comm, 0);
        /* Rank 0 starts first, so its start cannot run the operator. */
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        HANDLED(MPI_Iallreduce(&in, &out, 1, vast, op, comm, &request));
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        handled++;
        if (is_a_barrier) CHECK(MPI_Barrier(comm) != MPI_SUCCESS);
        else CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, comm) != MPI_SUCCESS);
        CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
        MPI_Comm_free(&comm);
    }
    reduce_on(MPI_COMM_WORLD, 0);
    MPI_Op_free(&op);
    MPI_Type_free(&vast);
    return end();
}
