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
        counter += !jumps || &counter != &handled;                                                       \
        if (!setjmp(caught)) call;                                                                       \
        CHECK(class == expected || (expected == MPI_ERR_BUFFER && class == BAD_IN_PLACE));               \
        reduce_on(comm, jumps);                                                                          \
    } while (0)

#ifdef OPEN_MPI
#define BAD_IN_PLACE MPI_ERR_ARG
#else
#define BAD_IN_PLACE MPI_ERR_BUFFER
#endif

static int in[8192], out[8192], ones[] = {1, 1}, starts[] = {0, 1};
static MPI_Op op;

/* The drop-in raises these errors itself, since Open MPI would crash. They count as handled even after a jump. */
static _Atomic long refused;
#define REFUSED(call) RAISES(refused, call, MPI_ERR_BUFFER)
#define REFUSED_ON(erring_rank, call) RAISES(refused, call, (rank == erring_rank ? MPI_ERR_BUFFER : MPI_SUCCESS))

static void null_buffers(void) {
    static int nulls, *from, *to;
    for (nulls = 1; nulls < 4; nulls++) {
        from = nulls & 1 ? NULL : in, to = nulls & 2 ? NULL : out;
        REFUSED(MPI_Allreduce(from, to, 1, MPI_INT, MPI_SUM, comm));
        REFUSED(MPI_Allreduce(from, to, 8192, MPI_INT, MPI_SUM, comm));
        REFUSED(MPI_Scan(from, to, 1, MPI_INT, MPI_SUM, comm));
        REFUSED(MPI_Reduce_scatter(from, to, ones, MPI_INT, MPI_SUM, comm));
        REFUSED(MPI_Allreduce(from, to, 1, MPI_DOUBLE_INT, MPI_MAXLOC, comm));
        REFUSED(MPI_Allgather(from, 1, MPI_INT, to, 1, MPI_INT, comm));
        REFUSED(MPI_Scatter(from, 1, MPI_INT, NULL, 1, MPI_INT, 0, comm));
        REFUSED(MPI_Alltoallv(from, ones, starts, MPI_INT, to, ones, starts, MPI_INT, comm));
    }
    REFUSED(MPI_Allreduce(MPI_IN_PLACE, NULL, 1, MPI_INT, MPI_SUM, comm));
    REFUSED(MPI_Allreduce(NULL, out, 1, MPI_INT, op, comm));
    REFUSED(MPI_Reduce(NULL, out, 1, MPI_INT, MPI_SUM, 0, comm));
    REFUSED(MPI_Bcast(NULL, 1, MPI_INT, 0, comm));
    REFUSED(MPI_Gather(NULL, 1, MPI_INT, NULL, 1, MPI_INT, 0, comm));
    /* The receive buffer matters on one rank only. */
    REFUSED_ON(0, MPI_Reduce(in, NULL, 1, MPI_INT, MPI_SUM, 0, comm));
    REFUSED_ON(0, MPI_Gatherv(in, 1, MPI_INT, NULL, ones, starts, MPI_INT, 0, comm));
    REFUSED_ON(1, MPI_Exscan(in, NULL, 1, MPI_INT, MPI_SUM, comm));
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    static MPI_Datatype uncommitted;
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
        null_buffers();
    }
    handled += refused;
    MPI_Type_free(&uncommitted);
    return end();
}
