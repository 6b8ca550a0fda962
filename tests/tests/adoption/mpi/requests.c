/* Usage: requests [file]
 *
 * Non-blocking and persistent reductions among MPI's own requests, on two or more ranks.
 */

#include "check.h"

enum { LONG = 1 << 20, MIXED = 6 };

static float vector[LONG];

static MPI_Comm fresh(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
    return comm;
}

static void start_sum(float *sum, int count, long seed, MPI_Comm comm, MPI_Request *request) {
    for (int i = 0; i < count; i++) sum[i] = uneven(rank, seed + i);
    HANDLED(MPI_Iallreduce(MPI_IN_PLACE, sum, count, MPI_FLOAT, MPI_SUM, comm, request));
}

static void signal_rank(int to) { MPI_Ssend(NULL, 0, MPI_INT, to, 9, MPI_COMM_WORLD); }

static void await_rank(int from) { MPI_Recv(NULL, 0, MPI_INT, from, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

/* Each rank starts only after the rank before it has, and then blocks in MPI until the last rank has its result. */
static void starts_do_not_wait_and_calls_advance(void) {
    MPI_Comm comm = fresh();
    for (int turn = 0; turn < 3; turn++) {
        MPI_Request requests[2];
        float second;
        /* Long enough for the drop-in's thread to stop looking at requests. */
        if (turn == 2) usleep(50000);
        if (rank > 0) await_rank(rank - 1);
        start_sum(vector, turn == 1 ? 1 : LONG, 0, comm, &requests[0]);
        start_sum(&second, 1, 5, comm, &requests[1]);
        if (rank < size - 1) signal_rank(rank + 1), await_rank(rank + 1);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        if (rank > 0) signal_rank(rank - 1);
        for (int i = 0; i < (turn == 1 ? 1 : LONG); i++) CHECK(vector[i] == tree_sum(size, i));
        CHECK(second == tree_sum(size, 5));
    }
    MPI_Comm_free(&comm);
}

/* Calls of every kind follow a start that has not been set up. */
static void calls_keep_their_order(void) {
    MPI_Comm comm = fresh(), twin;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    float sum;
    usleep(20000 * rank);
    start_sum(&sum, 1, 1, comm, &requests[0]);
    FORWARDED(MPI_Ibarrier(comm, &requests[1]));
    MPI_Comm_dup(comm, &twin);
    reduce_on(comm, 2);
    reduce_on(twin, 3);
    MPI_Waitall(2, requests, statuses);
    CHECK(sum == tree_sum(size, 1));
    MPI_Comm_free(&comm);
    MPI_Comm_free(&twin);
}

enum way { WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, GET_STATUS, GET_STATUSES };

/* One step towards completing `requests`. Returns how many it has completed, and puts them in `indices`. */
static int step(enum way way, MPI_Request *requests, const int *is_active, int *indices, MPI_Status *statuses) {
    int flag = 1, count = 0, first = 0;
    while (!is_active[first]) first++;
    indices[0] = first;
    switch (way) {
    case WAIT: MPI_Wait(&requests[first], statuses); return 1;
    case TEST: MPI_Test(&requests[first], &flag, statuses); return flag;
    case WAITANY: MPI_Waitany(MIXED, requests, indices, statuses); return 1;
    case TESTANY: MPI_Testany(MIXED, requests, indices, &flag, statuses); return flag;
    case WAITSOME: MPI_Waitsome(MIXED, requests, &count, indices, statuses); CHECK(count > 0); return count;
    case TESTSOME: MPI_Testsome(MIXED, requests, &count, indices, statuses); return count;
    case WAITALL: MPI_Waitall(MIXED, requests, statuses); break;
    case TESTALL: MPI_Testall(MIXED, requests, &flag, statuses); break;
    case GET_STATUSES:
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
        MPI_Request_get_status_any(MIXED, requests, indices, &flag, statuses);
        if (flag) MPI_Test(&requests[indices[0]], &count, statuses);
        CHECK(count == flag);
        return flag;
#endif
    case GET_STATUS:
        MPI_Request_get_status(requests[first], &flag, statuses);
        if (flag) MPI_Test(&requests[first], &count, statuses);
        CHECK(count == flag);
        return flag;
    }
    for (int r = 0; r < MIXED && flag; r++)
        if (is_active[r]) statuses[count] = statuses[r], indices[count++] = r;
    return count;
}

static void every_way_to_complete(void) {
    float own, sums[3];
    MPI_Request kept[2];
    for (int k = 0; k < 2; k++)
        HANDLED(PERSISTENT(Allreduce)(&own, &sums[1 + k], 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &kept[k]));
    for (enum way way = WAIT; way <= GET_STATUSES; way++) {
        /* A reduction, a receive, a persistent reduction, nothing, a send, and a reduction that is not started. */
        MPI_Request requests[MIXED] = {[2] = kept[0], [3] = MPI_REQUEST_NULL, [5] = kept[1]};
        MPI_Status statuses[MIXED];
        int is_active[MIXED] = {1, 1, 1, 0, 1, 0}, indices[MIXED], before = (rank + size - 1) % size, message, flag;
        own = uneven(rank, way);
        if (rank == 1) await_rank(0);
        start_sum(&sums[0], 1, 20 + way, MPI_COMM_WORLD, &requests[0]);
        MPI_Start(&requests[2]);
        if (rank == 0) {
            MPI_Testany(MIXED - 3, (MPI_Request[]){requests[0], requests[2], kept[1]}, indices, &flag, statuses);
            CHECK(!flag);
            signal_rank(1);
        }
        MPI_Irecv(&message, 1, MPI_INT, before, 3, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(&rank, 1, MPI_INT, (rank + 1) % size, 3, MPI_COMM_WORLD, &requests[4]);
        for (int left = 4; left > 0;) {
            int count = step(way, requests, is_active, indices, statuses);
            for (int i = 0; i < count; i++, left--) {
                int r = indices[i];
                CHECK(r >= 0 && is_active[r]-- && requests[r] == (r == 2 ? kept[0] : MPI_REQUEST_NULL));
                if (r == 0) CHECK(sums[0] == tree_sum(size, 20 + way));
                if (r == 1) CHECK(message == before && statuses[i].MPI_SOURCE == before && statuses[i].MPI_TAG == 3);
                if (r == 2) CHECK(sums[1] == tree_sum(size, way));
            }
        }
        MPI_Waitany(MIXED, requests, indices, statuses);
        CHECK(indices[0] == MPI_UNDEFINED && requests[5] == kept[1]);
    }
    /* The ranks start them in different orders. */
    MPI_Status statuses[2];
    float other;
    MPI_Request_free(&kept[1]);
    HANDLED(PERSISTENT(Allreduce)(&other, &sums[2], 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &kept[1]));
    for (int turn = 0; turn < 3; turn++) {
        own = uneven(rank, turn), other = uneven(rank, 9 + turn);
        MPI_Startall(2, (MPI_Request[]){kept[rank % 2], kept[1 - rank % 2]});
        MPI_Waitall(2, kept, statuses);
        CHECK(sums[1] == tree_sum(size, turn) && sums[2] == tree_sum(size, 9 + turn));
    }
    /* The other is left to MPI_Finalize. */
    MPI_Request_free(&kept[0]);
}

/* Each has a handle of its own. The second turn reuses the first turn's handles. */
static void many_are_pending(void) {
    static MPI_Request requests[1500];
    for (int turn = 0; turn < 2; turn++) {
        for (size_t r = 0; r < COUNT(requests); r++) start_sum(&vector[r], 1, turn + r, MPI_COMM_WORLD, &requests[r]);
        for (size_t r = COUNT(requests); r-- > 0;) {
            MPI_Wait(&requests[r], MPI_STATUS_IGNORE);
            CHECK(requests[r] == MPI_REQUEST_NULL && vector[r] == tree_sum(size, turn + r));
        }
    }
}

/* Pairs with gaps are copied, and each start must copy them anew. */
static void each_start_reads_the_buffer(void) {
    struct { double value; int index; } pairs[2];
    MPI_Request request;
    HANDLED(PERSISTENT(Allreduce)(MPI_IN_PLACE, pairs, 2, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD, MPI_INFO_NULL, &request));
    for (int turn = 0; turn < 3; turn++) {
        for (int p = 0; p < 2; p++) pairs[p].value = turn + (p ? rank : -rank), pairs[p].index = rank;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(pairs[0].value == turn && pairs[0].index == 0 && pairs[1].value == turn + size - 1);
    }
    MPI_Request_free(&request);
}

static MPI_Datatype with_gap;

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    CHECK(*type == with_gap && *count == 1 && bytes == 8);
    for (int i = 0; i < 3; i += 2) ((int *)right)[i] += ((int *)left)[i];
}

static void handles_are_freed_meanwhile(void) {
    MPI_Comm comm = fresh();
    MPI_Datatype type, others[4];
    MPI_Op op;
    MPI_Request request;
    int numbers[] = {1, rank, 100};
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(add, 1, &op);
    with_gap = type;
    if (rank == 1) await_rank(0);
    HANDLED(MPI_Iallreduce(MPI_IN_PLACE, numbers, 1, type, op, comm, &request));
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    CHECK(type == MPI_DATATYPE_NULL && op == MPI_OP_NULL);
    /* These would get the freed type's handle. */
    for (int t = 0; t < 4; t++) MPI_Type_contiguous(9, MPI_INT, &others[t]);
    if (rank == 0) signal_rank(1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(numbers[0] == size && numbers[1] == rank && numbers[2] == 100 * size);
    for (int t = 0; t < 4; t++) MPI_Type_free(&others[t]);
}

/* Rank 0's wait must advance its write too, since the other ranks need that before they start their reduction. */
static void beside_a_collective_write(void) {
    enum { INTS = 1 << 16 };
    MPI_File file;
    MPI_Datatype every_nth;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    float sum;
    MPI_Type_vector(INTS, 1, size, MPI_INT, &every_nth);
    MPI_Type_commit(&every_nth);
    MPI_File_open(MPI_COMM_WORLD, "written", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 4 * rank, MPI_INT, every_nth, "native", MPI_INFO_NULL);
    MPI_File_iwrite_all(file, vector, INTS, MPI_INT, &requests[0]);
    if (rank > 0) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    start_sum(&sum, 1, 4, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK(sum == tree_sum(size, 4));
    MPI_File_close(&file);
    MPI_Type_free(&every_nth);
}

static void a_null_buffer_breaks_nothing(void) {
    MPI_Comm comm = fresh();
    MPI_Request request;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int turn = 0; turn < 2; turn++, handled += 2) {
        CHECK(MPI_Iallreduce(NULL, vector, 1, MPI_FLOAT, MPI_SUM, comm, &request) == MPI_ERR_BUFFER);
        CHECK(MPI_Iallreduce(vector, NULL, 1, MPI_FLOAT, MPI_SUM, comm, &request) == MPI_ERR_BUFFER);
        reduce_on(comm, turn);
    }
    MPI_Comm_free(&comm);
}

static void a_mismatch_is_an_error(int is_first_call) {
    MPI_Comm comm = fresh();
    MPI_Request request;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (!is_first_call) reduce_on(comm, 0);
    start_sum(vector, 1 + (rank == 1), 0, comm, &request);
    MPI_Error_string(MPI_Wait(&request, MPI_STATUS_IGNORE), text, &length);
    CHECK(strstr(text, "allreduce(sum, 2 x f32)") && request == MPI_REQUEST_NULL);
}

int main(int argc, char **argv) {
    (void)argv;
    begin(MPI_THREAD_FUNNELED);
    if (argc > 1) return beside_a_collective_write(), end();
    int level;
    MPI_Query_thread(&level);
    CHECK(level == MPI_THREAD_FUNNELED);
    starts_do_not_wait_and_calls_advance();
    calls_keep_their_order();
    every_way_to_complete();
    handles_are_freed_meanwhile();
    many_are_pending();
    each_start_reads_the_buffer();
    a_null_buffer_breaks_nothing();
    a_mismatch_is_an_error(1);
    a_mismatch_is_an_error(0);
    return end();
}
