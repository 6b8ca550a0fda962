/* Waiting for any request, event loops, interrupts, and several threads. */

#include "check.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* A test that has waited this long has hung. */
enum { PATIENCE_MS = 30000 };
enum { LONG = 1 << 18, THREADS = 4 };

static int peer;
static pid_t pids[2];
static sigset_t go_ahead;

/* These two order the ranks without a call, which would advance the started calls. */
static void let_peer_go_on(void) { CHECK(kill(pids[peer], SIGUSR1) == 0); }
static void await_peer(void) { CHECK(sigwaitinfo(&go_ahead, NULL) == SIGUSR1); }

static allfold_request *start_receive(allfold_comm *comm, int *value, uint32_t tag) {
    allfold_request *request;
    OK(allfold_start(comm, CALL(ALLFOLD_RECEIVE, NULL, value, .capacity = sizeof *value, .from = peer, .tag = tag), &request));
    return request;
}

static void send_value(allfold_comm *comm, int value, uint32_t tag) {
    OK(allfold_send(comm, &value, sizeof value, peer, tag));
}

static void wait_any_reports_each_end_once(void) {
    allfold_comm *twin;
    OK(allfold_duplicate(world, &twin));
    int values[5] = {0}, index = 0;
    allfold_request *requests[5] = {start_receive(world, &values[0], 0), NULL, start_receive(twin, &values[2], 2),
                                    start_receive(world, &values[3], 3)};
    OK(allfold_prepare(world, CALL(ALLFOLD_BARRIER), &requests[4]));
    for (int i = 0; i < 3; i++) {
        OK(allfold_wait_any(requests, 5, (double[]){-1, 0, 0.01}[i], &index));
        CHECK(index == ALLFOLD_NO_REQUEST);
    }
    FAILS(allfold_wait_any(requests, 5, NAN, &index), ALLFOLD_ERR_ARGUMENT, "seconds");
    for (int i = 0; i < 3; i++) {
        int next = (int[]){3, 2, 0}[i];
        OK(allfold_barrier(world));
        send_value(next == 2 ? twin : world, 10 + next, next);
        OK(allfold_wait_any(requests, 5, INFINITY, &index));
        CHECK(index == next && values[next] == 10 + next && allfold_request_bytes(requests[next]) == sizeof(int));
    }
    OK(allfold_wait_any(requests, 5, INFINITY, &index));
    CHECK(index == ALLFOLD_NO_REQUEST);
    OK(allfold_restart(world, requests[4]));
    OK(allfold_wait_any(requests, 5, INFINITY, &index));
    CHECK(index == 4);
    OK(allfold_wait_any(NULL, 0, INFINITY, &index));
    CHECK(index == ALLFOLD_NO_REQUEST);
    for (int i = 0; i < 5; i++) allfold_request_free(requests[i]);
    allfold_free(twin);
}

static void await_descriptor(int descriptor) {
    uint64_t ends;
    CHECK(poll(&(struct pollfd){descriptor, POLLIN}, 1, PATIENCE_MS) == 1);
    CHECK(read(descriptor, &ends, sizeof ends) == sizeof ends);
}

static void an_event_loop_completes_calls(void) {
    allfold_comm *comm;
    int descriptor, again, value = 0;
    OK(allfold_duplicate(world, &comm));
    OK(allfold_descriptor(comm, &descriptor));
    OK(allfold_descriptor(comm, &again));
    static int vector[LONG];
    allfold_request *requests[2] = {start_receive(comm, &value, 0)};
    OK(allfold_prepare(comm, CALL(ALLFOLD_ALLREDUCE, vector, vector, LONG, ALLFOLD_I32, ALLFOLD_SUM), &requests[1]));
    CHECK(again == descriptor && poll(&(struct pollfd){descriptor, POLLIN}, 1, 10) == 0);
    OK(allfold_barrier(world));
    for (int round = 1; round <= 5; round++) {
        vector[LONG - 1] = round;
        if (round > 1) OK(allfold_restart(comm, requests[0]));
        OK(allfold_restart(comm, requests[1]));
        send_value(comm, round, 0);
        for (int done[2] = {0}; !done[0] || !done[1];) {
            await_descriptor(descriptor);
            for (int i = 0; i < 2; i++) OK(allfold_test(requests[i], &done[i]));
        }
        CHECK(value == round && vector[LONG - 1] == 2 * round);
    }
    for (int i = 0; i < 2; i++) allfold_request_free(requests[i]);
    allfold_free(comm);
}

/* The operator writes a byte to the pipe, and then keeps its thread in the communicator for a while. */
static int slow_operator(const void *left, void *right, size_t count, void *pipe) {
    (void)left, (void)right, (void)count;
    return write(*(int *)pipe, "", 1) != 1 || usleep(200000) != 0;
}

/* The descriptor signals an end only once, so a test that missed the end would hang the event loop. */
static void a_test_finds_a_signalled_end_while_the_progress_thread_is_busy(void) {
    allfold_comm *comm;
    int descriptor, ends[2], value = 0, sum = 0, done;
    OK(allfold_duplicate(world, &comm));
    OK(allfold_descriptor(comm, &descriptor));
    CHECK(pipe(ends) == 0);
    allfold_request *receive = start_receive(comm, &value, 0), *slow;
    send_value(comm, 5, 0);
    await_descriptor(descriptor);

    /* Rank 1 starts late, so rank 0's operator runs on the progress thread. */
    if (rank == 1) await_peer();
    OK(allfold_start(comm, CALL(ALLFOLD_REDUCE, &rank, &sum, 1, ALLFOLD_I32, .function = slow_operator, .context = &ends[1]), &slow));
    if (rank == 0) let_peer_go_on();
    if (rank == 0) CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, PATIENCE_MS) == 1);
    OK(allfold_test(receive, &done));
    CHECK(done && value == 5);
    OK(allfold_wait(slow));
    allfold_request_free(receive);
    allfold_request_free(slow);
    allfold_free(comm);
}

static void on_alarm(int signal) {
    (void)signal;
    allfold_interrupt(world);
}

static void *interrupt_soon(void *comm) {
    usleep(20000);
    OK(allfold_interrupt(comm));
    return NULL;
}

/* Rank 1 starts its allreduce only after rank 0 has been interrupted in each kind of wait. */
static void an_interrupted_call_goes_on(void) {
    int sum = 0, done = 1, index = 0;
    allfold_request *request;
    if (rank == 1) OK(allfold_receive(world, &done, sizeof done, peer, 0, NULL));
    OK(allfold_start(world, CALL(ALLFOLD_ALLREDUCE, &size, &sum, 1, ALLFOLD_I32, ALLFOLD_SUM), &request));
    if (rank == 0) {
        signal(SIGALRM, on_alarm);
        ualarm(20000, 0);
        FAILS(allfold_wait(request), ALLFOLD_ERR_INTERRUPTED, "still under way");
        CHECK(allfold_request_error(request)->code == ALLFOLD_ERR_INTERRUPTED);

        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, interrupt_soon, world) == 0);
        FAILS(allfold_wait_any(&request, 1, INFINITY, &index), ALLFOLD_ERR_INTERRUPTED, "interrupted");
        CHECK(pthread_join(thread, NULL) == 0 && index == ALLFOLD_NO_REQUEST);

        /* An early interrupt outlasts a blocking call, and ends one wait only. */
        OK(allfold_interrupt(world));
        OK(allfold_send_receive(world, NULL, 0, rank, NULL, 0, rank, 0, NULL));
        FAILS(allfold_wait_for(request, 1000, &done), ALLFOLD_ERR_INTERRUPTED, "interrupted");
        OK(allfold_wait_for(request, 0.01, &done));
        CHECK(!done && allfold_comm_error(world) == NULL);
        send_value(world, 0, 0);
    }
    OK(allfold_wait(request));
    CHECK(sum == 4 && allfold_request_error(request) == NULL);
    allfold_request_free(request);
}

static allfold_starter *starter;

static void *swap_values(void *argument) {
    int tag = (intptr_t)argument;
    for (int i = 0; i < 50; i++) {
        int mine = 1000 * rank + 100 * tag + i, theirs;
        allfold_request *request;
        allfold_call swap = {ALLFOLD_SEND_RECEIVE, &mine, &theirs, sizeof mine, .capacity = sizeof theirs,
                             .to = peer, .from = peer, .tag = tag};
        OK(allfold_starter_start(starter, &swap, &request));
        OK(allfold_wait(request));
        CHECK(theirs == 1000 * peer + 100 * tag + i);
        allfold_request_free(request);
    }
    return NULL;
}

static void threads_share_a_starter(void) {
    allfold_comm *comm;
    OK(allfold_duplicate(world, &comm));
    OK(allfold_starter_new(comm, &starter));
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, swap_values, (void *)i) == 0);
    for (int i = 0, sum; i < 50; i++) {
        OK(allfold_allreduce(comm, &i, &sum, 1, ALLFOLD_I32, ALLFOLD_SUM));
        CHECK(sum == 2 * i);
    }
    for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);

    /* The starter outlives the communicator, and the request outlives the starter. */
    int ranks[2];
    allfold_request *request;
    allfold_free(comm);
    OK(allfold_starter_start(starter, CALL(ALLFOLD_ALLGATHER, &rank, ranks, sizeof rank), &request));
    allfold_starter_free(starter);
    OK(allfold_wait(request));
    CHECK(ranks[0] == 0 && ranks[1] == 1);
    allfold_request_free(request);
}

static int reporting_sum(const void *left, void *right, size_t count, void *pipe) {
    for (size_t i = 0; i < count; i++) ((int *)right)[i] += ((const int *)left)[i];
    return write(*(int *)pipe, "", 1) != 1;
}

/* Rank 0 stays outside allfold until its operator has run, which needs what rank 1 sends later. */
static void the_progress_thread_advances_a_started_call(void) {
    int ends[2], sum = 0;
    allfold_request *request;
    CHECK(pipe(ends) == 0);
    if (rank == 1) await_peer();
    OK(allfold_start(world, CALL(ALLFOLD_REDUCE, &size, &sum, 1, ALLFOLD_I32, .function = reporting_sum, .context = &ends[1]), &request));
    if (rank == 0) let_peer_go_on();
    if (rank == 0) CHECK(poll(&(struct pollfd){ends[0], POLLIN}, 1, PATIENCE_MS) == 1);
    OK(allfold_wait(request));
    CHECK(sum == (rank == 0 ? 4 : 0));
    allfold_request_free(request);
}

int main(void) {
    sigemptyset(&go_ahead);
    sigaddset(&go_ahead, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &go_ahead, NULL) == 0);
    join(2);
    peer = 1 - rank;
    pids[rank] = getpid();
    OK(allfold_allgather(world, &pids[rank], pids, sizeof *pids));
    if (getenv("ALLFOLD_PROGRESS")) the_progress_thread_advances_a_started_call();
    wait_any_reports_each_end_once();
    an_event_loop_completes_calls();
    a_test_finds_a_signalled_end_while_the_progress_thread_is_busy();
    an_interrupted_call_goes_on();
    threads_share_a_starter();
    return leave();
}
