/* Usage: allfold run -n RANKS -- overhead [BYTES]
 *
 * Sets the ways to make an allreduce of doubles side by side. For each way it prints:
 *
 *   - The least, mean and most instructions of a rank, with waiting left out. A rank forks before the call. Once all
 *     ranks have made the call, the child makes the same call again, finds every message in place, and is stepped
 *     through it. The child writes only what its parent has written.
 *   - The nanoseconds of a call, back to back, and what the way adds to a repeated call. The ways take turns in short
 *     blocks, and each figure is a median over the turns.
 */

#include "../median.h"

#include <allfold.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A short call's work varies a little with the cell that it uses, so several calls are stepped through. */
enum { SAMPLES = 4, MOST_ELEMENTS = 256, MOST_TURNS = 400, CALLS_OF_ALL_RANKS = 2000 };

enum way { REPEATED, NEW_COUNT, OTHER_KIND, PERSISTENT, STARTED, WAYS, NOTHING };
static const char *const NAMES[] = {"repeated", "another count", "another kind", "persistent", "started"};

static allfold_comm *comm, *beside;
static allfold_request *persistent;
static double input[MOST_ELEMENTS + 1], output[MOST_ELEMENTS + 1];
static allfold_call call = {
    .collective = ALLFOLD_ALLREDUCE, .input = input, .output = output, .type = ALLFOLD_F64, .op = ALLFOLD_SUM};

static void check(int code) {
    if (code == 0) return;
    fprintf(stderr, "overhead: %s\n", allfold_last_error());
    exit(1);
}

static void make_call(enum way way, int is_odd) {
    allfold_request *request;
    if (way == PERSISTENT) {
        check(allfold_restart(comm, persistent) || allfold_wait(persistent));
    } else if (way == STARTED) {
        check(allfold_start(comm, &call, &request) || allfold_wait(request));
        allfold_request_free(request);
    } else if (way != NOTHING) {
        allfold_type type = is_odd && way == OTHER_KIND ? ALLFOLD_I64 : ALLFOLD_F64;
        check(allfold_allreduce(comm, input, output, call.count + (is_odd && way == NEW_COUNT), type, ALLFOLD_SUM));
    }
}

static double time_calls(enum way way) {
    int calls = 2 + CALLS_OF_ALL_RANKS / allfold_size(comm);
    struct timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (int i = 0; i < calls; i++) make_call(way, i % 2);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return (1e9 * (double)(ended.tv_sec - began.tv_sec) + (double)(ended.tv_nsec - began.tv_nsec)) / calls;
}

static double count_instructions(enum way way) {
    make_call(way, 1);
    int status, steps = 0;
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0) _exit(1);
        raise(SIGSTOP);
        make_call(way, 0);
        raise(SIGSTOP);
        _exit(1);
    }
    make_call(way, 0);
    check(allfold_barrier(beside));
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status) && (steps == 0 || WSTOPSIG(status) == SIGTRAP)) {
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
        steps++;
    }
    if (child < 0 || !WIFSTOPPED(status) || WSTOPSIG(status) != SIGSTOP) {
        fputs("overhead: cannot step through a child; is ptrace allowed?\n", stderr);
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
        fprintf(stderr, "overhead: the size must be from 8 to %zu bytes\n", MOST_ELEMENTS * sizeof(double));
        return 2;
    }
    check(allfold_init(&comm) || allfold_duplicate(comm, &beside) || allfold_prepare(comm, &call, &persistent));
    static double times[WAYS][MOST_TURNS], added[WAYS][MOST_TURNS];
    int turns = 10 + (MOST_TURNS - 10) / allfold_size(comm);
    for (int turn = 0; turn < turns; turn++)
        for (enum way way = REPEATED; way < WAYS; way++) {
            times[way][turn] = time_calls(way);
            added[way][turn] = times[way][turn] - times[REPEATED][turn];
        }

    if (allfold_rank(comm) == 0) printf("%-14s %6s %6s %6s %9s %9s\n", "", "least", "mean", "most", "ns", "added");
    double harness = count_instructions(NOTHING);
    for (enum way way = REPEATED; way < WAYS; way++) {
        double mine = 0, least, sum, most;
        for (int i = 0; i < SAMPLES; i++) mine += (count_instructions(way) - harness) / SAMPLES;
        check(allfold_allreduce(beside, &mine, &least, 1, ALLFOLD_F64, ALLFOLD_MIN) ||
              allfold_allreduce(beside, &mine, &sum, 1, ALLFOLD_F64, ALLFOLD_SUM) ||
              allfold_allreduce(beside, &mine, &most, 1, ALLFOLD_F64, ALLFOLD_MAX));
        if (allfold_rank(comm) == 0)
            printf("%-14s %6.0f %6.0f %6.0f %9.0f %9.0f\n", NAMES[way], least, sum / allfold_size(comm), most,
                   median(times[way], turns), median(added[way], turns));
    }
    allfold_request_free(persistent);
    check(allfold_finish(comm));
    return 0;
}
