/* Rank 0 of 4 is killed, and the others go on. */

#include "check.h"
#include <signal.h>

int main(void) {
    allfold_comm *survivors, *pair;
    uint64_t flags = 1;
    int gone[2] = {-1, -1};

    join(4);
    OK(allfold_agree(world, &flags));
    if (rank == 0) raise(SIGKILL);
    FAILS(allfold_barrier(world), ALLFOLD_ERR_DIED, "rank 0");

    FAILS(allfold_agree(NULL, &flags), ALLFOLD_ERR_ARGUMENT, "null pointer");
    FAILS(allfold_agree(world, NULL), ALLFOLD_ERR_ARGUMENT, "null pointer");
    FAILS(allfold_shrink(world, NULL), ALLFOLD_ERR_ARGUMENT, "null pointer");
    FAILS(allfold_regroup(world, NULL, 1, &pair), ALLFOLD_ERR_ARGUMENT, "null pointer");
    FAILS(allfold_regroup(world, ((int[]){rank, -1}), 2, &pair), ALLFOLD_ERR_ARGUMENT, "rank -1");
    FAILS(allfold_regroup(world, gone, SIZE_MAX, &pair), ALLFOLD_ERR_ARGUMENT, "there are 4");
    FAILS(allfold_regroup(world, ((int[]){rank, 0}), 2, &pair), ALLFOLD_ERR_DIED, "rank 0");
    CHECK(!pair && allfold_gone(world, gone, 2) == 0 && allfold_gone(NULL, gone, 2) == 0);

    if (rank != 2) {
        OK(allfold_regroup(world, ((int[]){3, 1}), 2, &pair));
        CHECK(allfold_rank(pair) == (rank == 1) && allfold_gone(pair, NULL, 2) == 2);
        CHECK(allfold_gone(pair, gone, 1) == 2 && gone[0] == 0 && gone[1] == -1);
        allfold_free(pair);
    }

    flags = ~(UINT64_C(1) << rank);
    OK(allfold_agree(world, &flags));
    CHECK(flags == ~UINT64_C(14));
    OK(allfold_shrink(world, &survivors));
    CHECK(allfold_rank(survivors) == rank - 1 && allfold_gone(survivors, gone, 2) == 1 && gone[0] == 0);
    allfold_free(world);
    world = survivors;
    return leave();
}
