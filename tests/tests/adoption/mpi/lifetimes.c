/* Usage: lifetimes TURNS LIVE
 *
 * Duplicates, uses and frees TURNS times LIVE communicators. MPI's pools grow now and then, but a leak
 * would show in every fifth of the turns.
 */

#include "check.h"
#include <dirent.h>
#include <limits.h>
#include <malloc.h>

struct footprint { long heap, descriptors, segments; };

static struct footprint footprint(void) {
    struct footprint found = {0};
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) found.descriptors++;
    closedir(folder);
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) found.segments += strstr(line, "/allfold-") != NULL;
    fclose(maps);
    struct mallinfo2 heap = mallinfo2();
    found.heap = (long)(heap.uordblks + heap.hblkhd);
    return found;
}

/* An engine's teardown takes a few messages between the two ranks, and goes on whenever a communicator is freed. */
static void finish_teardowns(void) {
    for (int step = 0; step < 8; step++) {
        MPI_Comm alone;
        MPI_Sendrecv(NULL, 0, MPI_INT, 1 - rank, 0, NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Comm_dup(MPI_COMM_SELF, &alone);
        MPI_Comm_free(&alone);
    }
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    int turns = atoi(argv[1]), live = atoi(argv[2]);
    MPI_Comm comms[12];
    CHECK(argc == 3 && size == 2 && live <= 12);
    struct footprint before = footprint();
    long least_growth = LONG_MAX;
    for (int turn = 0; turn < turns; turn++) {
        for (int c = 0; c < live; c++) {
            /* A handle that comes again has the ranks in the other order. */
            if (turn % 10 == 9) MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[c]);
            else MPI_Comm_dup(MPI_COMM_WORLD, &comms[c]);
            /* Late enough to be asked after, in messages that the program must never see. */
            if (c == 0 && turn % (turns / 4 + 1) == 1) reduce_on(comms[c], 0), usleep(30000 * rank);
            int me, stray, one = 1, below = 0;
            MPI_Comm_rank(comms[c], &me);
            HANDLED(MPI_Exscan(&one, &below, 1, MPI_INT, MPI_SUM, comms[c]));
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[c], &stray, MPI_STATUS_IGNORE);
            CHECK(below == me && !stray);
        }
        for (int c = 0; c < live; c++) MPI_Comm_free(&comms[c]);
        if (turns < 5 || (turn + 1) % (turns / 5)) continue;
        finish_teardowns();
        struct footprint now = footprint();
        if (now.heap - before.heap < least_growth) least_growth = now.heap - before.heap;
        if (turn > turns / 5) CHECK(now.descriptors == before.descriptors && now.segments == before.segments);
        before = now;
    }
    if (turns >= 5) {
        printf("rank %d: the heap grew by %ld bytes in the best fifth\n", rank, least_growth);
        /* Less than the least allocation for each communicator. */
        CHECK(least_growth < 8L * live * turns / 5);
    }
    /* Each idle engine, and that of MPI_COMM_WORLD, has its segment and one more mapping of it. */
    CHECK(footprint().segments <= 2 * (8 + 1));
    return end();
}
