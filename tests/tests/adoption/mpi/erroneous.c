/* Calls that are erroneous on all ranks get MPI's own class at their communicator's handler, and break nothing. The
 * handler leaves by a jump, as an exception would.
 */

#include "check.h"
#include <setjmp.h>

static MPI_Comm comm;
static jmp_buf caught;
static int class, jumps;

static void handle(MPI_Comm *raised_on, int *code, ...) {
    CHECK(*raised_on == comm);
    MPI_Error_class(*code, &class);
    if (jumps) longjmp(caught, 1);
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)left, (void)right, (void)count, (void)type;
    CHECK(!"the operator is called");
}

/* Libraries differ on whether a misplaced MPI_IN_PLACE is a bad buffer or a bad argument. */
#define RAISES(counter, call, expected)                                                                  \
    do {                                                                                                 \
        class = MPI_SUCCESS;                                                                             \
        counter += !jumps || &counter == &forwarded;                                                     \
        if (!setjmp(caught)) call;                                                                       \
        CHECK(class == expected || (expected == MPI_ERR_BUFFER && class == BAD_IN_PLACE));               \
        reduce_on(comm, jumps);                                                                          \
    } while (0)

#ifdef OPEN_MPI
#define BAD_IN_PLACE MPI_ERR_ARG
#else
#define BAD_IN_PLACE MPI_ERR_BUFFER
#endif

int main(void) {
    begin(MPI_THREAD_SINGLE);
    static int in[8192], out[8192], ones[] = {1, 1}, starts[] = {0, 1};
    static MPI_Datatype uncommitted;
    static MPI_Op op;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Op_create(add, 1, &op);
    for (jumps = 0; jumps < 2; jumps++) {
        RAISES(forwarded, MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Allreduce(MPI_IN_PLACE, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Scan(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Allgather(in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Alltoall(in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Alltoallv(in, ones, starts, MPI_INT, MPI_IN_PLACE, ones, starts, MPI_INT, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Allgatherv(in, 1, MPI_INT, MPI_IN_PLACE, ones, starts, MPI_INT, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Reduce_scatter(in, MPI_IN_PLACE, ones, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        RAISES(forwarded, MPI_Reduce_scatter_block(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        RAISES(handled, MPI_Allreduce(in, out, 1, uncommitted, op, comm), MPI_ERR_TYPE);
        RAISES(handled, MPI_Bcast(in, 1, uncommitted, 0, comm), MPI_ERR_TYPE);
        RAISES(handled, MPI_Alltoall(in, 2, MPI_INT, out, 1, uncommitted, comm), MPI_ERR_TYPE);
        RAISES(handled, MPI_Gather(in, 1024, uncommitted, out, 2048, MPI_INT, 0, comm), MPI_ERR_TYPE);
        RAISES(forwarded, MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, comm), MPI_ERR_TYPE);
        RAISES(forwarded, MPI_Bcast(in, -1, MPI_INT, 0, comm), MPI_ERR_COUNT);
        RAISES(forwarded, MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, size, comm), MPI_ERR_ROOT);
        /* Only the root's call is erroneous. */
        if (rank == 0) {
            RAISES(forwarded, MPI_Reduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, 0, comm), MPI_ERR_BUFFER);
            RAISES(forwarded, MPI_Gather(in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, 0, comm), MPI_ERR_BUFFER);
        } else {
            RAISES(handled, MPI_Reduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, 0, comm), MPI_SUCCESS);
            RAISES(handled, MPI_Gather(in, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, 0, comm), MPI_SUCCESS);
        }
    }
    MPI_Type_free(&uncommitted);
    return end();
}
