/* An attribute's copy or delete function makes a communicator's first collective call. */

#include "check.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* Open MPI's table of attributes grows at 15 entries. */
enum { MOST_KEYS = 16 };
enum way { DUP, DUP_WITH_INFO, IDUP, DELETE, OLD_DELETE, REPLACE, OLD_REPLACE, WAYS };

static int is_reducing;

static int at_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *is_copied) {
    (void)key, (void)state;
    reduce_on(comm, 1);
    *(void **)copy = value;
    *is_copied = 1;
    return MPI_SUCCESS;
}

static int at_delete(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    if (is_reducing) reduce_on(comm, 2);
    return MPI_SUCCESS;
}

static void check_attributes(MPI_Comm comm, int *keys, int count) {
    for (int *key = keys, *value, is_there; key < keys + count; key++) {
        MPI_Comm_get_attr(comm, *key, &value, &is_there);
        CHECK(is_there && value == key);
    }
}

static void try(enum way way, int *keys, int count) {
    MPI_Comm comm, copy = MPI_COMM_NULL, own;
    MPI_Request request = MPI_REQUEST_NULL;
    int *last = keys + count - 1;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
    for (int *key = keys; key <= last; key++) MPI_Comm_set_attr(comm, *key, key);
    is_reducing = 1;
    switch (way) {
    case DUP: MPI_Comm_dup(comm, &copy); break;
    case DUP_WITH_INFO: MPI_Comm_dup_with_info(comm, MPI_INFO_NULL, &copy); break;
    case IDUP: MPI_Comm_idup(comm, &copy, &request); break;
    case DELETE: MPI_Comm_delete_attr(comm, *last); break;
    case OLD_DELETE: MPI_Attr_delete(comm, *last); break;
    case REPLACE: MPI_Comm_set_attr(comm, *last, last); break;
    default: MPI_Attr_put(comm, *last, last);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    is_reducing = 0;
    check_attributes(comm, keys, count - (way == DELETE || way == OLD_DELETE));
    if (copy != MPI_COMM_NULL) {
        check_attributes(copy, keys, count);
        MPI_Comm_free(&copy);
    }
    /* Rank 0 alone empties its cache of communicators. */
    if (rank == 0) {
        MPI_Comm_dup(MPI_COMM_SELF, &own);
        MPI_Comm_free(&own);
    }
    reduce_on(comm, 3);
    MPI_Comm_free(&comm);
}

static int reduce_and_duplicate(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    MPI_Comm copy;
    reduce_on(comm, 4);
    MPI_Comm_dup(comm, &copy);
    reduce_on(copy, 5);
    return MPI_Comm_free(&copy);
}

static void only_rank_0_is_in_a_callback(void) {
    MPI_Comm comm;
    int key;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_and_duplicate, &key, NULL);
    if (rank == 0) MPI_Comm_set_attr(comm, key, NULL), MPI_Comm_delete_attr(comm, key);
    if (rank > 0) reduce_and_duplicate(comm, key, NULL, NULL);
    reduce_on(comm, 6);
    MPI_Comm_free(&comm);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    int keys[MOST_KEYS];
    for (int i = 0; i < MOST_KEYS; i++) MPI_Comm_create_keyval(at_copy, at_delete, &keys[i], NULL);
    for (enum way way = DUP; way < WAYS; way++)
        for (int count = 1; count <= MOST_KEYS; count++) try(way, keys, count);
    only_rank_0_is_in_a_callback();
    return end();
}
