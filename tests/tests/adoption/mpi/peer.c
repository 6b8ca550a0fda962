/* The last rank of interfaces.F90's job, in C. */

#include "check.h"

static void left_operand(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    memcpy(right, left, sizeof(double) * *count);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    double numbers[] = {4, 8, 12, 16}, results[4];
    int counts[] = {1, 1, 1, 1}, truths[] = {1, 1}, place[] = {1, 3};
    MPI_Datatype real = MPI_DOUBLE_PRECISION;
    MPI_Op keep_left;
    MPI_Op_create(left_operand, 0, &keep_left);
    HANDLED(MPI_Allreduce(numbers, results, 4, real, MPI_SUM, MPI_COMM_WORLD));
    HANDLED(MPI_Reduce(numbers, NULL, 4, real, MPI_MAX, 0, MPI_COMM_WORLD));
    HANDLED(MPI_Scan(numbers, results, 4, real, MPI_SUM, MPI_COMM_WORLD));
    HANDLED(MPI_Exscan(numbers, results, 4, real, MPI_MAX, MPI_COMM_WORLD));
    HANDLED(MPI_Reduce_scatter_block(numbers, results, 1, real, MPI_SUM, MPI_COMM_WORLD));
    HANDLED(MPI_Reduce_scatter(numbers, results, counts, real, MPI_MIN, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, truths, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, place, 1, MPI_2INTEGER, MPI_MAXLOC, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(numbers, results, 4, real, keep_left, MPI_COMM_WORLD));
    CHECK(rank == 3 && results[3] == 4 && truths[0] && !truths[1] && place[1] == 1);

    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    int starts[] = {3, 2, 1, 0};
    HANDLED(MPI_Barrier(world));
    HANDLED(MPI_Bcast(results, 4, real, 1, world));
    HANDLED(MPI_Allgather(&(double){3}, 1, real, results, 1, real, world));
    HANDLED(MPI_Allgatherv(numbers, 1, real, results, counts, starts, real, world));
    HANDLED(MPI_Gather(numbers, 1, real, NULL, 1, real, 0, world));
    HANDLED(MPI_Gatherv(numbers + 1, 1, real, NULL, NULL, NULL, real, 2, world));
    HANDLED(MPI_Scatter(NULL, 1, real, results, 1, real, 2, world));
    HANDLED(MPI_Scatterv(NULL, NULL, NULL, real, results, 1, real, 0, world));
    HANDLED(MPI_Alltoall(numbers, 1, real, results, 1, real, world));
    HANDLED(MPI_Alltoallv(numbers, counts, starts, real, results, counts, starts, real, world));
    HANDLED(MPI_Iallreduce(numbers, results, 4, real, MPI_SUM, world, &request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(results[3] == 40);
    return end();
}
