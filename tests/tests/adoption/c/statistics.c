/* With ALLFOLD_REPORT=1, on two ranks. */

#include "check.h"

int main(void) {
    double x[4] = {0};

    join(2);
    CHECK(!allfold_comm_statistics(NULL) && allfold_comm_statistics(world)->calls_len == 0);
    for (int turn = 0; turn < 1000; turn++) OK(allfold_allreduce(world, x, x, 4, ALLFOLD_F64, ALLFOLD_MAX));

    const allfold_statistics *all = allfold_comm_statistics(world);
    const allfold_call_statistics *kind = all->calls[0];
    CHECK(all->calls_len == 1 && kind->count == 1000 && kind->bytes == 32000);
    CHECK(!strcmp(kind->name, "allreduce") && !strcmp(kind->op, "max") && !strcmp(kind->data_type, "f64"));
    CHECK(!strcmp(kind->algorithm, allfold_last_algorithm(world)));
    CHECK(kind->waiting_seconds < kind->seconds && kind->seconds < all->elapsed_seconds);
    CHECK(all->waited_for_len == (kind->waiting_seconds > 0));
    CHECK(!all->waited_for_len || all->waited_for[0]->rank == 1 - rank);
    return leave();
}
