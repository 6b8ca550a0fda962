/* Usage: freeing [started]
 *
 * An attribute's delete function uses a communicator that rank 0 has freed while its messages were pending, or a
 * reduction. MPICH then calls the function from a later wait.
 */

#include "check.h"
#include <pthread.h>

static int deletions;
static pthread_t main_thread;

static int at_free(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    int one = 1;
    FORWARDED(MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, comm));
    FORWARDED(MPI_Barrier(comm));
    CHECK(one == size && pthread_equal(pthread_self(), main_thread));
    deletions++;
    return MPI_SUCCESS;
}

static int free_request(MPI_Comm comm, int key, void *request, void *state) {
    (void)comm, (void)key, (void)state;
    return MPI_Request_free(request);
}

int main(int argc, char **argv) {
    (void)argv;
    main_thread = pthread_self();
    begin(MPI_THREAD_SINGLE);
    int key, in = 0, out = 7;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_free, &key, NULL);
    /* The communicator reduces before it gets the attribute, or after that, or never. */
    for (int turn = 0; turn < 6; turn++) {
        MPI_Comm comm;
        MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
        if (turn % 3 == 0) reduce_on(comm, turn);
        MPI_Comm_set_attr(comm, key, NULL);
        if (turn % 3 == 1) reduce_on(comm, turn);
        if (argc > 1) {
            usleep(10000 * rank);
            HANDLED(MPI_Iallreduce(&out, &in, 1, MPI_INT, MPI_MAX, comm, &requests[0]));
        } else if (rank == 0) {
            MPI_Irecv(&in, 1, MPI_INT, 0, 0, comm, &requests[0]);
            MPI_Issend(&out, 1, MPI_INT, 0, 0, comm, &requests[1]);
        }
        MPI_Comm_free(&comm);
        usleep(20000);
        MPI_Waitall(2, requests, statuses);
        CHECK(deletions == turn + 1);
    }
    /* MPI_Finalize deletes the attributes of MPI_COMM_WORLD after those of MPI_COMM_SELF. */
    MPI_Request persistent;
    if (argc > 1) {
        HANDLED(PERSISTENT(Allreduce)(&out, &in, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, MPI_INFO_NULL, &persistent));
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_request, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_WORLD, key, &persistent);
    }
    return end();
}
