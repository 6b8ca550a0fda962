/* A peer needs this rank's long message to move while this rank waits in a reduction. */

#include "check.h"

enum { BYTES = 16 << 20 };

int main(void) {
    begin(MPI_THREAD_SINGLE);
    char *message = malloc(BYTES);
    CHECK(message != NULL && size == 2);
    /* So that no set-up makes the progress. */
    reduce_on(MPI_COMM_WORLD, 0);
    for (int is_sending = 0; is_sending < 2; is_sending++) {
        memset(message, (rank == 0) == is_sending ? 'x' : 0, BYTES);
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0 && is_sending) MPI_Isend(message, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 0 && !is_sending) MPI_Irecv(message, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 1) usleep(50000);
        if (rank == 1 && is_sending) MPI_Recv(message, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1 && !is_sending) MPI_Send(message, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        reduce_on(MPI_COMM_WORLD, 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(message[0] == 'x' && memcmp(message, message + 1, BYTES - 1) == 0);
    }
    /* One of MPI's own collectives has several steps, each of which this rank must start. */
    MPI_Request request;
    memset(message, 1 << rank, BYTES);
    MPI_Iallreduce(MPI_IN_PLACE, message, BYTES, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    reduce_on(MPI_COMM_WORLD, 2);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(message[0] == 3 && message[BYTES - 1] == 3);
    free(message);
    return end();
}
