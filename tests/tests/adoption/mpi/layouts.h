/* Types that all describe vectors of pairs of ints, each with its own layout. */

#include "check.h"

/* An array has room for so many pairs in any layout, on either side of its middle. */
enum { MOST_PAIRS = 40000, MIDDLE = 4 * MOST_PAIRS + 8, INTS = 2 * MIDDLE, LAYOUTS = 11 };

static int sent[INTS], received[INTS], expected[INTS];

/* Pair number i has its ints at `stride * i + offsets`, from the middle of an array. It is `per_pair` elements. */
static struct layout {
    MPI_Datatype type;
    int per_pair, stride, offsets[2], is_absolute;
} layouts[LAYOUTS];

static inline int *place(int *array, const struct layout *layout, int pair, int field) {
    return &array[MIDDLE + layout->stride * pair + layout->offsets[field]];
}

/* What to pass as the buffer. With absolute addresses that is MPI_BOTTOM for `received`. */
static inline void *start(int *array, const struct layout *layout) {
    return layout->is_absolute ? (void *)((uintptr_t)array - (uintptr_t)received) : &array[MIDDLE];
}

static inline MPI_Datatype two_ints(MPI_Aint first, MPI_Aint second, MPI_Aint stride) {
    MPI_Datatype fields, resized;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){first, second}, (MPI_Datatype[]){MPI_INT, MPI_INT}, &fields);
    MPI_Type_create_resized(fields, first < second ? first : second, stride, &resized);
    MPI_Type_free(&fields);
    return resized;
}

static inline void make_layouts(void) {
    MPI_Datatype contiguous, backwards, part;
    MPI_Aint middle;
#if MPI_VERSION >= 4
    MPI_Type_contiguous_c(2, MPI_INT, &contiguous);
#else
    MPI_Type_contiguous(2, MPI_INT, &contiguous);
#endif
    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
    MPI_Type_create_subarray(1, (int[]){3}, (int[]){2}, (int[]){1}, MPI_ORDER_C, MPI_INT, &part);
    MPI_Get_address(&received[MIDDLE], &middle);
    const struct layout all[LAYOUTS] = {
        {MPI_INT, 2, 2, {0, 1}, 0},
        {contiguous, 1, 2, {0, 1}, 0},
        {two_ints(4, 0, 8), 1, 2, {1, 0}, 0},
        {two_ints(0, 8, 16), 1, 4, {0, 2}, 0},
        {MPI_2INT, 1, 2, {0, 1}, 0},
        {two_ints(0, 4, 8), 1, 2, {0, 1}, 0},
        {backwards, 1, 2, {0, -1}, 0},
        {two_ints(12, 16, 8), 1, 2, {3, 4}, 0},
        {part, 1, 3, {1, 2}, 0},
        {two_ints(0, 4, -8), 1, -2, {0, 1}, 0},
        {two_ints(middle, middle + 8, 12), 1, 3, {0, 2}, 1},
    };
    memcpy(layouts, all, sizeof all);
    for (int l = 0; l < LAYOUTS; l++)
        if (all[l].type != MPI_INT && all[l].type != MPI_2INT) MPI_Type_commit(&layouts[l].type);
}

static inline void free_layouts(void) {
    for (int l = 0; l < LAYOUTS; l++)
        if (layouts[l].type != MPI_INT && layouts[l].type != MPI_2INT) MPI_Type_free(&layouts[l].type);
}

/* Clears as much of the three arrays as `pairs` pairs can reach. */
static inline void clear(int pairs) {
    int reach = 4 * pairs + 8;
    for (int i = MIDDLE - reach; i < MIDDLE + reach; i++) sent[i] = -1, received[i] = expected[i] = -2;
}

/* That includes the gaps, which must be as they were. */
static inline int is_as_expected(int pairs) {
    int reach = 4 * pairs + 8;
    return memcmp(&received[MIDDLE - reach], &expected[MIDDLE - reach], sizeof(int) * 2 * reach) == 0;
}
