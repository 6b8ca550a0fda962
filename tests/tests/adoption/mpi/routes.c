/* Which calls are handled, and that the others reach MPI as they were made. */

#include "check.h"

enum { LONG = 20000 };

static MPI_Datatype digits, strided;
static long vector[LONG][2];

/* (a, b) op (c, d) = (ac, bc + d), which is not commutative. */
static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    long (*a)[2] = left, (*b)[2] = right;
    CHECK(*type == digits);
    for (int i = 0; i < *count; i++) b[i][1] += a[i][1] * b[i][0], b[i][0] *= a[i][0];
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    long *a = left, *b = right;
    if (*type == strided) b[2] += a[2];
    for (int i = 0; i < *count; i++) b[i] += a[i];
}

static void user_operators(void) {
    MPI_Op in_order, any_order;
    MPI_Op_create(append, 0, &in_order);
    MPI_Op_create(add, 1, &any_order);
    MPI_Type_contiguous(2, MPI_LONG, &digits);
    MPI_Type_vector(2, 1, 2, MPI_LONG, &strided);
    MPI_Type_commit(&digits);
    MPI_Type_commit(&strided);

    for (int is_scan = 0; is_scan < 2; is_scan++) {
        for (int i = 0; i < LONG; i++) vector[i][0] = 10, vector[i][1] = rank + 1;
        HANDLED((is_scan ? MPI_Scan : MPI_Allreduce)(MPI_IN_PLACE, vector, LONG, digits, in_order, MPI_COMM_WORLD));
        for (int i = 0; i < LONG; i++) CHECK(vector[i][1] == ((long[]){1, 12, 123})[is_scan ? rank : 2]);
    }
    long in[] = {1, 2, 3}, out[] = {0, -rank, 0};
    HANDLED(MPI_Reduce_scatter_block(in, out, 1, MPI_LONG, any_order, MPI_COMM_WORLD));
    CHECK(out[0] == 3 * in[rank]);
    HANDLED(MPI_Allreduce(in, out, 1, strided, any_order, MPI_COMM_WORLD));
    CHECK(out[0] == 3 && out[1] == -rank && out[2] == 9);
    MPI_Op_free(&in_order);
    MPI_Op_free(&any_order);
    MPI_Type_free(&digits);
    MPI_Type_free(&strided);
}

static void overlapping_buffers(void) {
    int numbers[] = {1, 2, 3, 4};
    HANDLED(MPI_Allreduce(numbers, numbers, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(numbers, numbers + 1, 3, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK(numbers[0] == 3 && numbers[1] == 9 && numbers[2] == 6 && numbers[3] == 9);
}

/* MPI's pairs cover their fields, and not what lies between or after those. */
static void fields_in_the_gaps(MPI_Comm comm) {
    struct { double value; int index, own; } wide[] = {{rank, rank, 7 + rank}, {-rank, rank, 8 + rank}};
    struct { short value, own; int index; } narrow = {rank, 7, rank}, result = {0, 9, 0};
    int best = comm == MPI_COMM_SELF ? rank : 2;
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, wide, 2, MPI_DOUBLE_INT, MPI_MAXLOC, comm));
    HANDLED(MPI_Allreduce(&narrow, &result, 1, MPI_SHORT_INT, MPI_MAXLOC, comm));
    CHECK(wide[0].index == best && wide[0].own == 7 + rank && wide[1].own == 8 + rank);
    CHECK(result.value == best && result.index == best && result.own == 9);
}

static void an_inter_communicator(void) {
    MPI_Comm half, both;
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 0, &both);
    int mine = rank + 1, theirs;
    FORWARDED(MPI_Allreduce(&mine, &theirs, 1, MPI_INT, MPI_SUM, both));
    CHECK(theirs == (rank ? 1 : 5));
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

#define REFUSED(call, expected)                                                                          \
    do {                                                                                                 \
        int class;                                                                                       \
        MPI_Error_class(((void)forwarded++, call), &class);                                                    \
        CHECK(class == expected);                                                                        \
    } while (0)

static void arguments_that_mpi_refuses(void) {
    float in = 1, out;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REFUSED(MPI_Reduce_scatter(&in, &out, ((int[]){0, -1, 0}), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD), MPI_ERR_COUNT);
    REFUSED(MPI_Reduce(&in, &out, 1, MPI_FLOAT, MPI_SUM, size, MPI_COMM_WORLD), MPI_ERR_ROOT);
    REFUSED(MPI_Scan(&in, &out, 1, MPI_FLOAT, MPI_BXOR, MPI_COMM_WORLD), MPI_ERR_OP);
    REFUSED(MPI_Exscan(&in, &out, 1, MPI_FLOAT, MPI_OP_NULL, MPI_COMM_WORLD), MPI_ERR_OP);
    reduce_on(MPI_COMM_WORLD, 0);
}

static void functions_that_are_only_counted(void) {
    MPI_Request request;
    int number = rank, ones[] = {1, 1, 1}, zeros[3] = {0}, starts[] = {0, 4, 8}, all[3];
    MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT};
    FORWARDED(MPI_Alltoallw(&number, ones, zeros, ints, all, ones, starts, ints, MPI_COMM_WORLD));
    FORWARDED(MPI_Ibcast(&number, 1, MPI_INT, 2, MPI_COMM_WORLD, &request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(number == 2 && all[1] == 1 && all[2] == 2);
}

static void fortrans_kinds(void) {
    MPI_Datatype real, complex, integer;
    MPI_Type_create_f90_real(6, 30, &real);
    MPI_Type_create_f90_complex(15, 300, &complex);
    MPI_Type_create_f90_integer(4, &integer);
    float sum = uneven(rank, 5);
    double product[] = {0, 2};
    short least = -rank;
    /* The other ranks name the same types in C. */
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, rank ? MPI_FLOAT : real, MPI_SUM, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, product, 1, rank ? MPI_C_DOUBLE_COMPLEX : complex, MPI_PROD, MPI_COMM_WORLD));
    HANDLED(MPI_Allreduce(MPI_IN_PLACE, &least, 1, rank ? MPI_SHORT : integer, MPI_MIN, MPI_COMM_WORLD));
    CHECK(sum == tree_sum(3, 5) && product[0] == 0 && product[1] == -8 && least == -2);
}

/* Libraries such as PETSc and HDF5 clean up like this. */
static int at_finalize(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    reduce_on(MPI_COMM_WORLD, 1);
    reduce_on(comm, 1);
    return MPI_SUCCESS;
}

static int at_free(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    int one = 1;
    FORWARDED(MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, comm));
    CHECK(one == size);
    return MPI_SUCCESS;
}

static void attribute_functions(void) {
    int key;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_free, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    reduce_on(comm, 0);
    MPI_Comm_free(&comm);
    /* It is likely to get the same handle. */
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, -rank, &comm);
    reduce_on(comm, 0);

    /* One rank cleans up by itself, and the others leave it to MPI_Finalize. */
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    if (rank == 1) MPI_Comm_delete_attr(MPI_COMM_SELF, key);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    CHECK(size == 3);
    user_operators();
    overlapping_buffers();
    fields_in_the_gaps(MPI_COMM_WORLD);
    fields_in_the_gaps(MPI_COMM_SELF);
    an_inter_communicator();
    arguments_that_mpi_refuses();
    functions_that_are_only_counted();
    fortrans_kinds();
    attribute_functions();
    return end();
}
