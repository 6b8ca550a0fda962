/* Usage: allfold run -n 2 -- overlap [SLEEP_MILLISECONDS]
 *
 * Shows how much of an 8 MiB allreduce is done while the ranks sleep between its start and its wait. Run it with and
 * without ALLFOLD_PROGRESS=thread. It prints the microseconds of a blocking call, of the start and of the wait, and
 * each as a share of the blocking call.
 *
 * The blocking and the started call take turns. Each figure is the median over the turns of the slowest rank's time.
 */

#include "../median.h"

#include <allfold.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The warm-up turns plan the calls and touch their memory. The sleep should be several times as long as a call. */
enum { ELEMENTS = (8 << 20) / sizeof(double), WARM_UP_TURNS = 3, TURNS = 41, DEFAULT_SLEEP_MS = 50 };

enum part { BLOCKING, START, WAIT, PARTS };
static const char *const NAMES[] = {"blocking", "start", "wait"};

static allfold_comm *comm;
static double input[ELEMENTS], output[ELEMENTS];
static const allfold_call CALL = {.collective = ALLFOLD_ALLREDUCE, .input = input, .output = output,
                                  .count = ELEMENTS, .type = ALLFOLD_F64, .op = ALLFOLD_SUM};

static void check(int code) {
    if (code == 0) return;
    fprintf(stderr, "overlap: %s\n", allfold_last_error());
    exit(1);
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static void take_turn(const struct timespec *sleep, double times[PARTS]) {
    check(allfold_barrier(comm));
    double began = microseconds();
    check(allfold_run(comm, &CALL));
    times[BLOCKING] = microseconds() - began;

    allfold_request *request;
    output[0] = output[ELEMENTS - 1] = 0;
    check(allfold_barrier(comm));
    began = microseconds();
    check(allfold_start(comm, &CALL, &request));
    times[START] = microseconds() - began;
    nanosleep(sleep, NULL);
    began = microseconds();
    check(allfold_wait(request));
    times[WAIT] = microseconds() - began;
    allfold_request_free(request);
    if (output[0] != allfold_size(comm) || output[ELEMENTS - 1] != allfold_size(comm)) {
        fputs("overlap: the sum is wrong\n", stderr);
        exit(1);
    }
}

int main(int argc, char **argv) {
    long sleep_ms = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_SLEEP_MS;
    if (sleep_ms < 1) {
        fputs("overlap: the sleep must be 1 millisecond or more\n", stderr);
        return 2;
    }
    struct timespec sleep = {sleep_ms / 1000, sleep_ms % 1000 * 1000000};
    check(allfold_init(&comm));
    for (int i = 0; i < ELEMENTS; i++) input[i] = 1;

    double slowest[PARTS][TURNS], times[PARTS];
    for (int turn = 0; turn < WARM_UP_TURNS; turn++) take_turn(&sleep, times);
    for (int turn = 0; turn < TURNS; turn++) {
        take_turn(&sleep, times);
        check(allfold_allreduce(comm, times, times, PARTS, ALLFOLD_F64, ALLFOLD_MAX));
        for (enum part part = BLOCKING; part < PARTS; part++) slowest[part][turn] = times[part];
    }

    if (allfold_rank(comm) == 0) {
        printf("%-9s %9s %7s\n", "", "us", "share");
        double blocking = median(slowest[BLOCKING], TURNS);
        for (enum part part = BLOCKING; part < PARTS; part++) {
            double time = median(slowest[part], TURNS);
            printf("%-9s %9.1f %6.1f%%\n", NAMES[part], time, 100 * time / blocking);
        }
    }
    check(allfold_finish(comm));
    allfold_free(comm);
    return 0;
}
