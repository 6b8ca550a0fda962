/* A peer needs this rank's messages to move while this rank is in a collective. */

#include "check.h"

enum { BYTES = 16 << 20 };

/* Rank 0 always arrives last, so it never waits. Its calls first follow each other closely. */
static void a_rank_that_never_waits(void) {
    int message = rank, is_sent = 0, is_done = 0, turns = 0;
    MPI_Request request;
    if (rank == 0) MPI_Irecv(&message, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    for (int call = 0; call < 200; call++) reduce_on(MPI_COMM_WORLD, call);
    if (rank == 1) usleep(1000), MPI_Issend(&message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    while (!is_done) {
        if (rank == 0) usleep(5000);
        if (rank == 1) MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE);
        HANDLED(MPI_Allreduce(&is_sent, &is_done, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD));
        CHECK(++turns < 50);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(message == 1);
}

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
    FORWARDED(MPI_Iallreduce(MPI_IN_PLACE, message, BYTES, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD, &request));
    if (rank == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    reduce_on(MPI_COMM_WORLD, 2);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(message[0] == 3 && message[BYTES - 1] == 3);
    free(message);
    a_rank_that_never_waits();
    return end();
}
