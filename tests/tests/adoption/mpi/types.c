/* Every predefined type with every operator that the standard gives it, against MPI's own arithmetic. */

#include "check.h"
#include <complex.h>
#include <stdbool.h>

enum { N = 37, SUMS = 1, ORDER = 2, LOGIC = 4, BITS = 8, PLACES = 16, WHOLE = SUMS | ORDER | BITS };

/* A type's elements are made from a small number and a rank, and compared without their padding. */
#define ACCESS(name, type, make, same)                                                                   \
    static void set_##name(void *vector, int i, int n, int x) { (void)x, ((type *)vector)[i] = make; }   \
    static int same_##name(const void *left, const void *right, int i) {                                 \
        type a = ((const type *)left)[i], b = ((const type *)right)[i];                                  \
        return same;                                                                                     \
    }
#define PLAIN(name, type) ACCESS(name, type, (type)(n - 1), a == b)
#define COMPLEX(name, type) ACCESS(name, type, n - 1 + x * I, a == b)
#define PAIR(name, first, second)                                                                        \
    typedef struct { first value; second index; } name;                                                  \
    ACCESS(name, name, ((name){n - 1, 9 - x}), a.value == b.value && a.index == b.index)

PLAIN(i8, int8_t) PLAIN(i16, int16_t) PLAIN(i32, int32_t) PLAIN(i64, int64_t)
PLAIN(f32, float) PLAIN(f64, double) PLAIN(f80, long double) PLAIN(truth, bool)
ACCESS(logical, int32_t, n % 2, a == b)
COMPLEX(c32, float complex) COMPLEX(c64, double complex) COMPLEX(c80, long double complex)
PAIR(f32_int, float, int) PAIR(f64_int, double, int) PAIR(f80_int, long double, int) PAIR(i16_int, short, int)
PAIR(i32_int, int, int) PAIR(i64_int, long, int) PAIR(f32_f32, float, float) PAIR(f64_f64, double, double)

#define TYPE(mpi, name, kinds) {MPI_##mpi, #mpi, set_##name, same_##name, kinds, 0}
#define UNSIGNED(mpi, name) {MPI_##mpi, #mpi, set_##name, same_##name, WHOLE | LOGIC, 1}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    const struct {
        MPI_Datatype type;
        const char *name;
        void (*set)(void *, int, int, int);
        int (*same)(const void *, const void *, int);
        int kinds, is_unsigned;
    } types[] = {
        TYPE(SIGNED_CHAR, i8, WHOLE | LOGIC), TYPE(SHORT, i16, WHOLE | LOGIC), TYPE(INT, i32, WHOLE | LOGIC),
        TYPE(LONG, i64, WHOLE | LOGIC), TYPE(LONG_LONG, i64, WHOLE | LOGIC), TYPE(INT8_T, i8, WHOLE | LOGIC),
        TYPE(INT16_T, i16, WHOLE | LOGIC), TYPE(INT32_T, i32, WHOLE | LOGIC), TYPE(INT64_T, i64, WHOLE | LOGIC),
        UNSIGNED(UNSIGNED_CHAR, i8), UNSIGNED(UNSIGNED_SHORT, i16), UNSIGNED(UNSIGNED, i32),
        UNSIGNED(UNSIGNED_LONG, i64), UNSIGNED(UNSIGNED_LONG_LONG, i64), UNSIGNED(UINT8_T, i8),
        UNSIGNED(UINT16_T, i16), UNSIGNED(UINT32_T, i32), UNSIGNED(UINT64_T, i64),
        TYPE(AINT, i64, WHOLE), TYPE(OFFSET, i64, WHOLE), TYPE(COUNT, i64, WHOLE), TYPE(INTEGER, i32, WHOLE),
        TYPE(INTEGER1, i8, WHOLE), TYPE(INTEGER2, i16, WHOLE), TYPE(INTEGER4, i32, WHOLE), TYPE(INTEGER8, i64, WHOLE),
        TYPE(FLOAT, f32, SUMS | ORDER), TYPE(DOUBLE, f64, SUMS | ORDER), TYPE(LONG_DOUBLE, f80, SUMS | ORDER),
        TYPE(REAL, f32, SUMS | ORDER), TYPE(DOUBLE_PRECISION, f64, SUMS | ORDER),
        TYPE(REAL4, f32, SUMS | ORDER), TYPE(REAL8, f64, SUMS | ORDER),
        TYPE(C_FLOAT_COMPLEX, c32, SUMS), TYPE(C_DOUBLE_COMPLEX, c64, SUMS), TYPE(C_LONG_DOUBLE_COMPLEX, c80, SUMS),
        TYPE(CXX_FLOAT_COMPLEX, c32, SUMS), TYPE(CXX_DOUBLE_COMPLEX, c64, SUMS),
        TYPE(CXX_LONG_DOUBLE_COMPLEX, c80, SUMS), TYPE(COMPLEX, c32, SUMS), TYPE(DOUBLE_COMPLEX, c64, SUMS),
        TYPE(COMPLEX8, c32, SUMS), TYPE(COMPLEX16, c64, SUMS),
        TYPE(C_BOOL, truth, LOGIC), TYPE(CXX_BOOL, truth, LOGIC), TYPE(LOGICAL, logical, LOGIC), TYPE(BYTE, i8, BITS),
        TYPE(FLOAT_INT, f32_int, PLACES), TYPE(DOUBLE_INT, f64_int, PLACES), TYPE(LONG_DOUBLE_INT, f80_int, PLACES),
        TYPE(SHORT_INT, i16_int, PLACES), TYPE(2INT, i32_int, PLACES), TYPE(LONG_INT, i64_int, PLACES),
        TYPE(2INTEGER, i32_int, PLACES), TYPE(2REAL, f32_f32, PLACES), TYPE(2DOUBLE_PRECISION, f64_f64, PLACES),
    };
    const struct { MPI_Op op; int kind; } ops[] = {
        {MPI_SUM, SUMS}, {MPI_PROD, SUMS}, {MPI_MIN, ORDER}, {MPI_MAX, ORDER},
        {MPI_LAND, LOGIC}, {MPI_LOR, LOGIC}, {MPI_LXOR, LOGIC}, {MPI_BAND, BITS}, {MPI_BOR, BITS}, {MPI_BXOR, BITS},
        {MPI_MINLOC, PLACES}, {MPI_MAXLOC, PLACES},
    };
    long double complex in[N], out[N], expected[N];
    for (size_t t = 0; t < COUNT(types); t++) {
        /* Libraries saturate, or mistake signs. So negative numbers get a check of their own, below. */
        int least = types[t].is_unsigned || types[t].type == MPI_OFFSET;
        for (size_t o = 0; o < COUNT(ops); o++) {
            if (!(types[t].kinds & ops[o].kind)) continue;
            for (int x = 0; x < size; x++) {
                for (int i = 0; i < N; i++) types[t].set(x ? in : expected, i, least + (i >> x) % 4, x);
                if (x) MPI_Reduce_local(in, expected, N, types[t].type, ops[o].op);
            }
            for (int i = 0; i < N; i++) types[t].set(in, i, least + (i >> rank) % 4, rank);
            memset(out, 0x55, sizeof out);
            HANDLED(MPI_Allreduce(in, out, N, types[t].type, ops[o].op, MPI_COMM_WORLD));
            for (int i = 0; i < N; i++) {
                if (!types[t].same(out, expected, i)) fprintf(stderr, "%s, operator %zu\n", types[t].name, o);
                CHECK(types[t].same(out, expected, i));
            }
        }
        if (!least) continue;
        types[t].set(in, 0, rank, 0);
        types[t].set(expected, 0, types[t].is_unsigned, 0);
        HANDLED(MPI_Allreduce(in, out, 1, types[t].type, MPI_MIN, MPI_COMM_WORLD));
        CHECK(types[t].same(out, expected, 0));
    }
    return end();
}
