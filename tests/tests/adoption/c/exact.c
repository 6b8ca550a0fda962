/* Exact sums and accumulators, on three ranks. */

#include "check.h"
#include <float.h>

static double rounded(const allfold_accumulator *sum) {
    double result;
    OK(allfold_accumulator_round(sum, &result, ALLFOLD_F64));
    return result;
}

static void one_line_calls(void) {
    const double parts[3][2] = {{0, 0}, {1e308, 1e-308}, {-1e308, 7}}, factors[] = {1e308, 0.5};
    const float singles[] = {rank == 0 ? 1e30f : -0.5f * 1e30f, 1};
    double result;
    float single;
    OK(allfold_exact_sum(world, rank == 0 ? NULL : parts[rank], rank == 0 ? 0 : 3 - rank, &result));
    CHECK(result == 1e-308);
    OK(allfold_exact_dot(world, parts[rank], factors, 2, &result));
    CHECK(result == 3.5);
    OK(allfold_exact_sum_f32(world, singles, 2, &single));
    CHECK(single == 3);
    OK(allfold_exact_dot_f32(world, singles, (float[]){1e30f, 2}, 2, &single));
    CHECK(single == 6);
}

static void accumulators(void) {
    allfold_accumulator sum = {0}, other = {0};
    float single;
    CHECK(allfold_type_size(ALLFOLD_EXACT) == sizeof sum && rounded(&sum) == 0);
    OK(allfold_accumulator_add(&sum, (double[]){DBL_MAX, DBL_MAX, 1}, 3, ALLFOLD_F64));
    OK(allfold_accumulator_add(&sum, &(float){0.25f}, 1, ALLFOLD_F32));
    CHECK(rounded(&sum) == INFINITY);
    OK(allfold_accumulator_add_products(&other, &(double){DBL_MAX}, &(double){1}, 1, ALLFOLD_F64));
    OK(allfold_accumulator_add_products(&other, &(float){3}, &(float){-2}, 1, ALLFOLD_F32));
    OK(allfold_accumulator_merge(&other, &other));
    OK(allfold_accumulator_subtract(&sum, &other));
    OK(allfold_accumulator_round(&sum, &single, ALLFOLD_F32));
    CHECK(single == 13.25f);
}

static void reductions(void) {
    allfold_accumulator mine[3] = {0}, sums[3];
    for (int field = 0; field < 3; field++)
        OK(allfold_accumulator_add(&mine[field], (double[]){(1 - rank) * 1e300, field + 1}, 2, ALLFOLD_F64));
    OK(allfold_allreduce(world, mine, sums, 3, ALLFOLD_EXACT, ALLFOLD_SUM));
    CHECK(rounded(&sums[0]) == 3 && rounded(&sums[2]) == 9);
    OK(allfold_scan(world, mine, sums, 1, ALLFOLD_EXACT, ALLFOLD_SUM));
    CHECK(rounded(sums) == (rank == 2 ? 3 : 1e300));
    OK(allfold_reduce_scatter_block(world, mine, sums, 1, ALLFOLD_EXACT, ALLFOLD_SUM));
    CHECK(rounded(sums) == 3 * (rank + 1));

    allfold_request *request;
    OK(allfold_start(world, CALL(ALLFOLD_ALLREDUCE, mine, mine, 3, ALLFOLD_EXACT, ALLFOLD_SUM), &request));
    OK(allfold_wait(request));
    allfold_request_free(request);
    CHECK(rounded(&mine[1]) == 6);
}

/* Rank 1 makes the bad call, and the others must hear why. */
#define ALL_FAIL(bad_call, words)                                                                        \
    do {                                                                                                 \
        allfold_comm *comm;                                                                              \
        OK(allfold_duplicate(world, &comm));                                                             \
        FAILS(rank == 1 ? bad_call : allfold_exact_sum(comm, &x, 1, &x), ALLFOLD_ERR_ARGUMENT, words);   \
        allfold_free(comm);                                                                              \
    } while (0)

static void bad_arguments(void) {
    allfold_accumulator sum = {0};
    double x = 1;
    FAILS(allfold_accumulator_add(NULL, &x, 1, ALLFOLD_F64), ALLFOLD_ERR_ARGUMENT, "accumulator is a null pointer");
    FAILS(allfold_accumulator_add(&sum, &x, 1, ALLFOLD_I64), ALLFOLD_ERR_ARGUMENT, "ALLFOLD_F64 or ALLFOLD_F32");
    FAILS(allfold_accumulator_add(&sum, &x, SIZE_MAX, ALLFOLD_F64), ALLFOLD_ERR_ARGUMENT, "longer than memory");
    FAILS(allfold_accumulator_add_products(&sum, &x, NULL, 1, ALLFOLD_F64), ALLFOLD_ERR_ARGUMENT, "y is a null");
    FAILS(allfold_accumulator_merge(&sum, NULL), ALLFOLD_ERR_ARGUMENT, "other accumulator is a null pointer");
    FAILS(allfold_accumulator_round(&sum, NULL, ALLFOLD_F64), ALLFOLD_ERR_ARGUMENT, "result is a null pointer");
    FAILS(allfold_exact_sum(NULL, &x, 1, &x), ALLFOLD_ERR_ARGUMENT, "communicator is a null pointer");
    FAILS(allfold_reject(NULL, "my call", "my reason"), ALLFOLD_ERR_ARGUMENT, "to my call: my reason");
    CHECK(rounded(&sum) == 0);

    ALL_FAIL(allfold_exact_sum(comm, NULL, 1, &x), "exact sum: x is a null pointer");
    ALL_FAIL(allfold_exact_dot(comm, &x, &x, 1, NULL), "dot product: the result is a null pointer");
    ALL_FAIL(allfold_allreduce(comm, &sum, &sum, 1, ALLFOLD_EXACT, ALLFOLD_MAX), "only operator for ALLFOLD_EXACT");
    ALL_FAIL(allfold_reject(comm, "my call", "my reason"), "rank 1");
}

int main(void) {
    join(3);
    one_line_calls();
    accumulators();
    reductions();
    bad_arguments();
    return leave();
}
