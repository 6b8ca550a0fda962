/* Bad blocks and messages are error codes on both ranks, which any thread can read. */

#include "faults.h"
#include <pthread.h>

_Static_assert(sizeof(allfold_call) == 192 && offsetof(allfold_call, timeout) == 120, "the layout of release 0.1");

static int in[8], out[8];
static const size_t ONES[] = {1, 1}, SAME[] = {0, 0}, HUGE_COUNTS[] = {SIZE_MAX / 2, 1};

static void null_handles(void) {
    size_t received = 1;
    int number = 0;
    allfold_starter *starter = (allfold_starter *)world;
    allfold_request *request = (allfold_request *)world;
    NO_COMM(allfold_gather(NULL, in, out, 1, 0));
    NO_COMM(allfold_scatter(NULL, in, out, 1, 0));
    NO_COMM(allfold_alltoall(NULL, in, out, 1));
    NO_COMM(allfold_allgatherv(NULL, in, 1, out, ONES, NULL, 1));
    NO_COMM(allfold_gatherv(NULL, in, 1, out, ONES, NULL, 1, 0));
    NO_COMM(allfold_scatterv(NULL, in, ONES, NULL, out, 1, 1, 0));
    NO_COMM(allfold_alltoallv(NULL, in, ONES, NULL, out, ONES, NULL, 1));
    NO_COMM(allfold_send(NULL, in, 1, 0, 0));
    NO_COMM(allfold_receive(NULL, out, 1, 0, 0, &received));
    NO_COMM(allfold_send_receive(NULL, in, 1, 0, out, 1, 0, 0, NULL));
    NO_COMM(allfold_wait_any(NULL, 0, 0, NULL));
    NO_COMM(allfold_wait_any(NULL, 1, 0, &number));
    CHECK(number == ALLFOLD_NO_REQUEST);
    number = 0;
    NO_COMM(allfold_descriptor(NULL, &number));
    NO_COMM(allfold_starter_new(NULL, &starter));
    NO_COMM(allfold_starter_start(NULL, CALL(ALLFOLD_BARRIER), &request));
    CHECK(received == 0 && number == -1 && starter == NULL && request == NULL);
    CHECK(allfold_interrupt(NULL) == ALLFOLD_ERR_ARGUMENT);
    CHECK(allfold_comm_error(NULL) == NULL && allfold_request_error(NULL) == NULL && allfold_request_bytes(NULL) == 0);
    allfold_starter_free(NULL);

    /* No peer waits for these two, so they break nothing. */
    renew();
    NO_COMM(allfold_descriptor(comm, NULL));
    NO_COMM(allfold_starter_new(comm, NULL));
    CHECK(strstr(allfold_comm_error(comm)->message, "starter"));
    OK(allfold_barrier(comm));
}

static int start_through_a_starter(const allfold_call *call, allfold_request **request) {
    allfold_starter *starter;
    OK(allfold_starter_new(comm, &starter));
    int code = allfold_starter_start(starter, call, request);
    allfold_starter_free(starter);
    return code;
}

static void bad_arguments(void) {
    allfold_request *request;
    REFUSED(allfold_gather(comm, in, out, 1, -1), "root is -1");
    REFUSED(allfold_scatter(comm, in, out, 1, 2), "root");
    REFUSED(allfold_gather(comm, in, NULL, 1, 1), "null");
    REFUSED(allfold_scatter(comm, NULL, out, 1, 1), "null");
    REFUSED(allfold_allgather(comm, out, out + 1, 8), "overlap");
    REFUSED(allfold_alltoall(comm, out + 1, out, 4), "overlap");
    REFUSED(allfold_alltoall(comm, in, out, SIZE_MAX / 2), "memory");
    REFUSED(allfold_allgatherv(comm, in, 1, out, NULL, NULL, 4), "counts is a null pointer");
    REFUSED(allfold_allgatherv(comm, in, 1, out, ONES, NULL, 0), "element size is 0");
    REFUSED(allfold_allgatherv(comm, in, 2, out, ONES, NULL, 4), "block");
    REFUSED(allfold_allgatherv(comm, in, 1, out, HUGE_COUNTS, NULL, 4), "memory");
    REFUSED(allfold_gatherv(comm, in, 1, out, ONES, SAME, 4, 1), "overlap");
    REFUSED(allfold_gatherv(comm, in, 1, out, ONES, NULL, 4, -1), "root is -1");
    REFUSED(allfold_scatterv(comm, in, NULL, NULL, out, 1, 4, 1), "counts is a null pointer");
    REFUSED(allfold_alltoallv(comm, in, NULL, NULL, out, ONES, NULL, 4), "counts is a null pointer");
    REFUSED(allfold_alltoallv(comm, in, ONES, NULL, out, ONES, SAME, 4), "overlap");
    REFUSED(allfold_alltoallv(comm, out, ONES, SAME, out, ONES, NULL, 4), "its blocks must be the output's");
    REFUSED(allfold_send(comm, in, 1, -1, 0), "peer is -1");
    REFUSED(allfold_send(comm, NULL, 1, 0, 0), "null");
    REFUSED(allfold_receive(comm, out, 1, 2, 0, NULL), "rank 2 is out of range");
    REFUSED(allfold_receive(comm, out, SIZE_MAX, 0, 0, NULL), "memory");
    REFUSED(allfold_send_receive(comm, out, 4, 0, out, 4, 0, 0, NULL), "overlap");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_SEND_RECEIVE + 1)), "422");
    REFUSED(start_through_a_starter(NULL, &request), "null");
    REFUSED(start_through_a_starter(CALL(ALLFOLD_BARRIER), NULL), "null");
}

#define UNUSED(collective, member, value)                                                                \
    REFUSED(allfold_run(comm, CALL(collective, .member = value)), "member " #member ",")

static void unused_members(void) {
    UNUSED(ALLFOLD_ALLREDUCE, output_counts, ONES);
    UNUSED(ALLFOLD_ALLREDUCE, tag, 1);
    REFUSED(allfold_run(comm, &(allfold_call){.collective = ALLFOLD_BARRIER, .spare = {1}}), "reserved");
    UNUSED(ALLFOLD_GATHER, counts, ONES);
    UNUSED(ALLFOLD_SCATTER, element_size, 4);
    UNUSED(ALLFOLD_ALLTOALL, root, 1);
    UNUSED(ALLFOLD_ALLGATHERV, type, ALLFOLD_I32);
    UNUSED(ALLFOLD_GATHERV, output_offsets, ONES);
    UNUSED(ALLFOLD_ALLTOALLV, count, 1);
    UNUSED(ALLFOLD_SEND, output, out);
    UNUSED(ALLFOLD_SEND, capacity, 1);
    UNUSED(ALLFOLD_SEND, from, 1);
    UNUSED(ALLFOLD_RECEIVE, input, in);
    UNUSED(ALLFOLD_RECEIVE, count, 1);
    UNUSED(ALLFOLD_RECEIVE, to, 1);
    UNUSED(ALLFOLD_SEND_RECEIVE, algorithm, "ring");
}

/* A rank that only sends may not notice a mismatch before its next call. */
static int or_later(int code) { return code == ALLFOLD_OK ? allfold_barrier(comm) : code; }

static void check_mismatch(const allfold_error *error) {
    CHECK(error && error->code == ALLFOLD_ERR_MISMATCH && error->rank_count == 2);
    CHECK(error->ranks[0] + error->ranks[1] == 1 && strstr(error->message, "rank 0") && strstr(error->message, "rank 1"));
}

static void counts_that_do_not_fit(void) {
    renew();
    const size_t *sent = rank == 0 ? (size_t[]){1, 2} : ONES;
    FAILS(or_later(allfold_alltoallv(comm, in, sent, NULL, out, ONES, NULL, 4)), ALLFOLD_ERR_MISMATCH, "alltoallv");
    check_mismatch(allfold_comm_error(comm));
}

static void *read_errors(void *request) {
    check_mismatch(allfold_comm_error(comm));
    if (request) check_mismatch(allfold_request_error(request));
    CHECK(*allfold_last_error() == 0);
    return NULL;
}

static void another_thread_reads_the_error_of_a_long_message(void) {
    renew();
    CHECK(allfold_comm_error(comm) == NULL);
    allfold_request *requests[2] = {NULL};
    if (rank == 0) {
        CHECK(or_later(allfold_send(comm, in, 8, 1, 0)) == ALLFOLD_ERR_MISMATCH);
    } else {
        int index;
        OK(allfold_start(comm, CALL(ALLFOLD_RECEIVE, NULL, out, .capacity = 4), &requests[1]));
        CHECK(allfold_wait_any(requests, 2, INFINITY, &index) == ALLFOLD_ERR_MISMATCH && index == 1);
        CHECK(allfold_request_bytes(requests[1]) == 0);
    }
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, read_errors, requests[1]) == 0 && pthread_join(thread, NULL) == 0);
    allfold_request_free(requests[1]);
}

static void a_receive_times_out(void) {
    renew();
    if (rank == 1) {
        CHECK(allfold_run(comm, CALL(ALLFOLD_RECEIVE, NULL, out, .capacity = 4, .timeout = 0.05)) == ALLFOLD_ERR_TIMED_OUT);
        CHECK(allfold_comm_error(comm)->code == ALLFOLD_ERR_TIMED_OUT && allfold_comm_error(comm)->ranks[0] == 0);
    }
    OK(allfold_barrier(world));
}

static void a_bad_wait_does_not_complete_a_receive(void) {
    renew();
    allfold_request *request;
    allfold_call receive = {.collective = ALLFOLD_RECEIVE, .output = out, .capacity = 4, .from = rank};
    OK(allfold_start(comm, &receive, &request));
    FAILS(allfold_test(request, NULL), ALLFOLD_ERR_ARGUMENT, "null pointer");
    FAILS(allfold_wait(request), ALLFOLD_ERR_ABANDONED, "receive");
    allfold_request_free(request);
}

int main(void) {
    join(2);
    null_handles();
    bad_arguments();
    unused_members();
    counts_that_do_not_fit();
    another_thread_reads_the_error_of_a_long_message();
    a_receive_times_out();
    a_bad_wait_does_not_complete_a_receive();
    allfold_free(comm);
    return leave();
}
