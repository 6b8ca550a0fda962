/* What the C API's tests have in common. */

#include <allfold.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                 \
    do {                                                                                                 \
        if (condition) break;                                                                            \
        fprintf(stderr, "%s:%d: %s; last error: %s\n", __FILE__, __LINE__, #condition,                   \
                allfold_last_error());                                                                   \
        exit(1);                                                                                         \
    } while (0)

#define OK(call) CHECK((call) == ALLFOLD_OK)
#define FAILS(call, code, words) CHECK((call) == (code) && strstr(allfold_last_error(), words))
#define CALL(...) (&(allfold_call){__VA_ARGS__})
#define COUNT(array) (sizeof(array) / sizeof *(array))

static allfold_comm *world;
static int rank, size;

static inline void join(int ranks) {
    OK(allfold_init(&world));
    rank = allfold_rank(world);
    size = allfold_size(world);
    CHECK(size == ranks && rank >= 0 && rank < size);
}

static inline int leave(void) {
    OK(allfold_finish(world));
    allfold_free(world);
    puts("passed");
    return 0;
}
