/* Checks of the errors between two ranks. */

#include "check.h"

static allfold_comm *comm;

static void renew(void) {
    OK(allfold_barrier(world));
    allfold_free(comm);
    OK(allfold_duplicate(world, &comm));
}

/* Rank 1 makes the call. Rank 0, which waits in a barrier, must learn the same. */
#define BREAKS(call, code, words)                                                                        \
    do {                                                                                                 \
        renew();                                                                                         \
        FAILS(rank == 1 ? (call) : allfold_barrier(comm), code, words);                                  \
        CHECK(allfold_last_error_rank(0) == 1 && allfold_last_error_rank(1) == -1);                      \
        FAILS(allfold_barrier(comm), code, words);                                                       \
    } while (0)

#define REFUSED(call, words) BREAKS(call, ALLFOLD_ERR_ARGUMENT, words)
#define NO_COMM(call) FAILS(call, ALLFOLD_ERR_ARGUMENT, "is a null pointer")
