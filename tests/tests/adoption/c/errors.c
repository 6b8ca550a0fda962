/* Whatever goes wrong between two ranks is an error code on both. */

#include "faults.h"
#include <pthread.h>
#include <unistd.h>

static double data[4];

#define SUM(...) CALL(ALLFOLD_ALLREDUCE, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM, __VA_ARGS__)

static void null_handles(void) {
    allfold_comm *group = world;
    allfold_request *request = (allfold_request *)world;
    void *buffer;
    int done = 1;
    NO_COMM(allfold_init(NULL));
    NO_COMM(allfold_connect(NULL, &group));
    NO_COMM(allfold_connect(&(allfold_startup){.size = 1}, &group));
    NO_COMM(allfold_allreduce(NULL, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM));
    NO_COMM(allfold_reduce(NULL, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM, 0));
    NO_COMM(allfold_scan(NULL, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM));
    NO_COMM(allfold_exscan(NULL, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM));
    NO_COMM(allfold_reduce_scatter_block(NULL, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM));
    NO_COMM(allfold_reduce_scatter(NULL, data, data, NULL, ALLFOLD_F64, ALLFOLD_SUM));
    NO_COMM(allfold_barrier(NULL));
    NO_COMM(allfold_broadcast(NULL, data, 1, 0));
    NO_COMM(allfold_allgather(NULL, data, data, 1));
    NO_COMM(allfold_finish(NULL));
    NO_COMM(allfold_split(NULL, 0, 0, &group));
    NO_COMM(allfold_duplicate(NULL, &group));
    NO_COMM(allfold_abort(NULL, "no"));
    NO_COMM(allfold_run(NULL, SUM()));
    NO_COMM(allfold_start(NULL, SUM(), &request));
    NO_COMM(allfold_prepare(NULL, SUM(), &request));
    NO_COMM(allfold_restart(NULL, NULL));
    NO_COMM(allfold_test(NULL, &done));
    NO_COMM(allfold_wait(NULL));
    NO_COMM(allfold_wait_for(NULL, 1, NULL));
    NO_COMM(allfold_buffer_alloc(NULL, 1, &buffer));
    NO_COMM(allfold_buffer_free(NULL, data));
    CHECK(group == NULL && request == NULL && done == 0 && allfold_last_error_rank(0) == -1);
    CHECK(allfold_rank(NULL) == -1 && allfold_size(NULL) == -1);
    CHECK(*allfold_transport(NULL) == 0 && *allfold_last_algorithm(NULL) == 0);
    allfold_free(NULL);
    allfold_request_free(NULL);
}

static int fails_on_rank_1(const void *left, void *right, size_t count, void *context) {
    (void)left, (void)right, (void)count, (void)context;
    return rank == 1 ? 7 : 0;
}

static void bad_arguments(void) {
    allfold_comm *group;
    allfold_request *request;
    uint8_t two = 2;
    REFUSED(allfold_allreduce(comm, NULL, data, 1, ALLFOLD_F64, ALLFOLD_SUM), "the input is a null pointer");
    REFUSED(allfold_scan(comm, data, NULL, 1, ALLFOLD_F64, ALLFOLD_SUM), "the output is a null pointer");
    REFUSED(allfold_scan(comm, NULL, NULL, 1, ALLFOLD_F64, ALLFOLD_SUM), "null pointer");
    REFUSED(allfold_allreduce(comm, data, data + 1, 2, ALLFOLD_F64, ALLFOLD_SUM), "overlap");
    REFUSED(allfold_allreduce(comm, data, data, SIZE_MAX / 4, ALLFOLD_F64, ALLFOLD_SUM), "than memory can hold");
    REFUSED(allfold_allgather(comm, data, data, SIZE_MAX / 2 + 2), "than memory can hold");
    REFUSED(allfold_allreduce(comm, data, data, 1, ALLFOLD_SUM, ALLFOLD_F64), "301 is not the code of a type");
    REFUSED(allfold_allreduce(comm, data, data, 1, ALLFOLD_F64, -5), "-5 is not the code of an operator");
    REFUSED(allfold_allreduce(comm, data, data, 1, ALLFOLD_F64_F64 + 1, ALLFOLD_MINLOC), "not the code");
    REFUSED(allfold_allreduce(comm, data, data, 1, ALLFOLD_F64, ALLFOLD_BXOR), "bxor does not fit f64");
    REFUSED(allfold_allreduce(comm, &two, &two, 1, ALLFOLD_BOOL, ALLFOLD_LOR), "a bool is 0 or 1");
    REFUSED(allfold_reduce(comm, data, data, 1, ALLFOLD_F64, ALLFOLD_SUM, -1), "the root is -1");
    REFUSED(allfold_broadcast(comm, data, 1, 2), "root 2 is out of range");
    REFUSED(allfold_reduce_scatter(comm, data, data, NULL, ALLFOLD_F64, ALLFOLD_SUM), "counts is a null");
    REFUSED(allfold_reduce_scatter(comm, data, data, (size_t[]){SIZE_MAX, 2}, ALLFOLD_U8, ALLFOLD_SUM), "memory");
    REFUSED(allfold_split(comm, -2, 0, &group), "the color is -2");
    REFUSED(allfold_split(comm, 0, 0, NULL), "null pointer");
    REFUSED(allfold_buffer_alloc(comm, 1, NULL), "null pointer");
    REFUSED(allfold_run(comm, NULL), "null pointer");
    REFUSED(allfold_run(comm, CALL(0)), "0 is not the code of a collective");
    REFUSED(allfold_run(comm, SUM(.algorithm = "best")), "names are flat");
    REFUSED(allfold_prepare(comm, CALL(ALLFOLD_BARRIER, .algorithm = "sliced"), &request), "sliced");
    REFUSED(allfold_run(comm, SUM(.timeout = NAN)), "not a number of seconds");
    REFUSED(allfold_run(comm, SUM(.reserved = {[7] = data})), "reserved");
    REFUSED(allfold_run(comm, SUM(.function = fails_on_rank_1)), "more than one of");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_SCAN, data, data, 1, .function = fails_on_rank_1)), "have 0 bytes");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_SCAN, data, data, 1, ALLFOLD_F64, .ops = (allfold_op[]){9})), "9 is not");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_SEGMENTED_ALLREDUCE, .segments = 1)), "offsets is a null");
    REFUSED(allfold_run(comm, SUM(.dimension = 1)), "no use for its member dimension");
    REFUSED(allfold_run(comm, SUM(.element_size = 8)), "member element_size");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_BROADCAST, data, data, 1, ALLFOLD_F64)), "member type");
    REFUSED(allfold_run(comm, CALL(ALLFOLD_BROADCAST, data, data + 1, 1)), "member input");
    REFUSED(allfold_start(comm, SUM(), NULL), "null pointer");
    REFUSED(allfold_restart(comm, NULL), "null pointer");

    OK(allfold_prepare(world, SUM(), &request));
    REFUSED(allfold_restart(comm, request), "another communicator");
    CHECK(allfold_wait(request) == (rank ? ALLFOLD_ERR_ARGUMENT : ALLFOLD_OK));
    allfold_request_free(request);
}

static void an_operator_that_fails(int is_started) {
    renew();
    allfold_call call = {ALLFOLD_ALLREDUCE, data, data, 1, ALLFOLD_F64, .function = fails_on_rank_1};
    allfold_request *request = NULL;
    int code = is_started ? allfold_start(comm, &call, &request) : allfold_run(comm, &call);
    if (request) code = allfold_wait(request);
    allfold_request_free(request);
    if (rank == 1) FAILS(code, ALLFOLD_ERR_PANICKED, "rank 1 panicked in the operator");
    CHECK(rank == 0 || allfold_last_error_rank(0) == 1);
    FAILS(allfold_finish(comm), ALLFOLD_ERR_PANICKED, "rank 1 panicked in the operator");
}

static void misused_requests(void) {
    enum { FREED, RESTARTED, NO_TIME, NO_ANSWER };
    for (int misuse = FREED; misuse <= NO_ANSWER; misuse++) {
        renew();
        allfold_request *request = NULL;
        if (rank == 1) {
            int done = 1;
            OK(allfold_start(comm, SUM(), &request));
            OK(allfold_wait_for(request, -1, &done));
            CHECK(!done);
            if (misuse == FREED) allfold_request_free(request), request = NULL;
            if (misuse == RESTARTED) FAILS(allfold_restart(comm, request), ALLFOLD_ERR_ARGUMENT, "still under way");
            if (misuse == NO_TIME) FAILS(allfold_wait_for(request, NAN, &done), ALLFOLD_ERR_ARGUMENT, "seconds");
            if (misuse == NO_ANSWER) FAILS(allfold_test(request, NULL), ALLFOLD_ERR_ARGUMENT, "null pointer");
        }
        OK(allfold_barrier(world));
        int code = allfold_run(comm, SUM());
        if (code == ALLFOLD_OK) code = allfold_finish(comm);
        FAILS(code, misuse == RESTARTED ? ALLFOLD_ERR_ARGUMENT : ALLFOLD_ERR_ABANDONED, "rank 1");
        allfold_request_free(request);
    }
}

static void *abort_soon(void *unused) {
    usleep(20000);
    OK(allfold_abort(comm, "the user has cancelled"));
    return unused;
}

static void faults(void) {
    renew();
    FAILS(allfold_allreduce(comm, data, data, 1, ALLFOLD_F64, rank ? ALLFOLD_MAX : ALLFOLD_SUM),
          ALLFOLD_ERR_MISMATCH, "rank 1 called allreduce(max, 1 x f64) but rank 0 called allreduce(sum");
    CHECK(allfold_last_error_rank(0) == 1 && allfold_last_error_rank(1) == 0);

    renew();
    if (rank == 0) FAILS(allfold_run(comm, SUM(.timeout = 0.05)), ALLFOLD_ERR_TIMED_OUT, "rank 1 never entered");

    renew();
    pthread_t thread;
    if (rank == 0) {
        CHECK(pthread_create(&thread, NULL, abort_soon, NULL) == 0);
        FAILS(allfold_barrier(comm), ALLFOLD_ERR_ABORTED, "the user has cancelled");
        CHECK(pthread_join(thread, NULL) == 0);
    }

    renew();
    if (rank == 0) FAILS(allfold_barrier(comm), ALLFOLD_ERR_LEFT, "rank 1 left");
    allfold_free(comm);
}

int main(void) {
    join(2);
    null_handles();
    bad_arguments();
    an_operator_that_fails(0);
    an_operator_that_fails(1);
    misused_requests();
    faults();
    OK(allfold_barrier(world));
    if (rank == 0) FAILS(allfold_barrier(world), ALLFOLD_ERR_DIED, "rank 1 died");
    puts("passed");
    return 0;
}
