/* Usage: allfold run -n RANKS -- instructions [BYTES]
 *
 * Counts the instructions of one allreduce of doubles on each rank, with waiting left out, and prints their least,
 * mean and most. A rank forks before the call. Once all ranks have made the call, the child makes the same call again,
 * finds every message in place, and is stepped through it. The child writes only what its parent has written.
 */

#include <allfold.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

/* A short call's work varies a little with the cell that it uses, so several calls are averaged. */
enum { WARM_UP = 200, SAMPLES = 5, MOST_ELEMENTS = 256 };

enum way { NOTHING, BLOCKING, NEW_COUNT, OTHER_KIND, PERSISTENT, STARTED, WAYS };
static const char *const NAMES[] = {"", "repeated", "a new count", "another kind", "persistent", "started"};

static allfold_comm *comm, *beside;
static allfold_request *persistent;
static double input[MOST_ELEMENTS + 1], output[MOST_ELEMENTS + 1];
static allfold_call call = {
    .collective = ALLFOLD_ALLREDUCE, .input = input, .output = output, .type = ALLFOLD_F64, .op = ALLFOLD_SUM};

static void check(int code) {
    if (code == 0) return;
    fprintf(stderr, "instructions: %s\n", allfold_last_error());
    exit(1);
}

static void make_call(enum way way) {
    allfold_request *request;
    if (way == PERSISTENT) {
        check(allfold_restart(comm, persistent) || allfold_wait(persistent));
    } else if (way == STARTED) {
        check(allfold_start(comm, &call, &request) || allfold_wait(request));
        allfold_request_free(request);
    } else if (way != NOTHING) {
        check(allfold_allreduce(comm, input, output, call.count, ALLFOLD_F64, ALLFOLD_SUM));
    }
}

static double count_instructions(enum way way) {
    make_call(way);
    if (way == NEW_COUNT) check(allfold_allreduce(comm, input, output, call.count + 1, ALLFOLD_F64, ALLFOLD_SUM));
    if (way == OTHER_KIND) check(allfold_allreduce(comm, input, output, call.count, ALLFOLD_I64, ALLFOLD_MAX));
    int status, steps = 0;
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0) _exit(1);
        raise(SIGSTOP);
        make_call(way);
        raise(SIGSTOP);
        _exit(1);
    }
    make_call(way);
    check(allfold_barrier(beside));
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status) && (steps == 0 || WSTOPSIG(status) == SIGTRAP)) {
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
        steps++;
    }
    if (child < 0 || !WIFSTOPPED(status) || WSTOPSIG(status) != SIGSTOP) {
        fputs("instructions: cannot step through a child; is ptrace allowed?\n", stderr);
        exit(1);
    }
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    check(allfold_barrier(beside));
    return steps;
}

int main(int argc, char **argv) {
    call.count = argc > 1 ? strtoul(argv[1], NULL, 10) / sizeof(double) : 1;
    if (call.count < 1 || call.count > MOST_ELEMENTS) {
        fprintf(stderr, "instructions: the size must be from 8 to %zu bytes\n", MOST_ELEMENTS * sizeof(double));
        return 2;
    }
    check(allfold_init(&comm) || allfold_duplicate(comm, &beside) || allfold_prepare(comm, &call, &persistent));
    double harness = count_instructions(NOTHING);
    for (enum way way = BLOCKING; way < WAYS; way++) {
        double mine = 0, least, sum, most;
        for (int i = 0; i < WARM_UP; i++) make_call(way);
        for (int i = 0; i < SAMPLES; i++) mine += (count_instructions(way) - harness) / SAMPLES;
        check(allfold_allreduce(beside, &mine, &least, 1, ALLFOLD_F64, ALLFOLD_MIN) ||
              allfold_allreduce(beside, &mine, &sum, 1, ALLFOLD_F64, ALLFOLD_SUM) ||
              allfold_allreduce(beside, &mine, &most, 1, ALLFOLD_F64, ALLFOLD_MAX));
        if (allfold_rank(comm) == 0) printf("%-12s %6.0f %6.0f %6.0f\n", NAMES[way], least, sum / allfold_size(comm), most);
    }
    allfold_request_free(persistent);
    check(allfold_finish(comm));
    return 0;
}
