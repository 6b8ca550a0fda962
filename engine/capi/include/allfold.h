/*
 * allfold: fast, reproducible reductions across processes.
 *
 * Functions that return an int give ALLFOLD_OK or an error code, unless they say otherwise. All ranks of
 * a communicator make the same collective calls in the same order. After an error other than
 * ALLFOLD_ERR_INTERRUPTED the communicator is broken: the peers are told why, and later calls fail at once.
 * One thread at a time may use a communicator, or a request.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef ALLFOLD_H
#define ALLFOLD_H

/* Made from the source by `UPDATE_HEADER=1 cargo test --workspace --test header`. */

#include <stddef.h>
#include <stdint.h>

/** The version of this header. allfold_version gives that of the library. */
#define ALLFOLD_VERSION_MAJOR 0
#define ALLFOLD_VERSION_MINOR 1
#define ALLFOLD_VERSION_PATCH 0

/** The color of a rank that is to be in no group after allfold_split. */
#define ALLFOLD_NO_COLOR -1

/** The index that allfold_wait_any gives if no request has ended. */
#define ALLFOLD_NO_REQUEST -1

/** Success. */
#define ALLFOLD_OK 0

/** A rank passed a null pointer, an unknown code, or other arguments that make no sense. */
#define ALLFOLD_ERR_ARGUMENT 1

/** A setting is not understood, or ranks differ in one that must agree. */
#define ALLFOLD_ERR_SETTING 2

/** Two ranks made different calls. */
#define ALLFOLD_ERR_MISMATCH 3

/** A rank was killed, crashed or exited, or its host went silent. */
#define ALLFOLD_ERR_DIED 4

/** A rank freed its communicator while others still needed it. */
#define ALLFOLD_ERR_LEFT 5

/** A rank's operator failed, or it met a fault in allfold itself. */
#define ALLFOLD_ERR_PANICKED 6

/** A rank freed a request that was not complete. */
#define ALLFOLD_ERR_ABANDONED 7

/** A rank called allfold_abort. */
#define ALLFOLD_ERR_ABORTED 8

/** A call made no progress for as long as the time-out allows. */
#define ALLFOLD_ERR_TIMED_OUT 9

/** The ranks could not find each other. */
#define ALLFOLD_ERR_STARTUP 10

/** A rank lacks memory, or something else that it needs. */
#define ALLFOLD_ERR_RESOURCES 11

/** A rank's transport stopped working. */
#define ALLFOLD_ERR_TRANSPORT 12

/** allfold_interrupt has ended a wait. Nothing is broken, and the call is still under way. */
#define ALLFOLD_ERR_INTERRUPTED 13

/** A rank must not go on after a failure: its peers have taken it for silent, or too many of them are silent. */
#define ALLFOLD_ERR_EXCLUDED 14

/** One rank's end of a group of ranks. */
typedef struct allfold_comm allfold_comm;

/**
 * A stored call, which can be started once or many times. The call is under way from a start until a test or
 * wait has found it complete or has failed. An interrupted wait has not failed. While the call is under way its
 * buffers belong to allfold. It makes progress inside allfold's functions, and on any progress thread. Any thread
 * may test it or wait for it.
 */
typedef struct allfold_request allfold_request;

/**
 * Starts calls on a communicator. Any threads may use it at once, also while another uses the communicator.
 * Collectives match in the order of their starts, so threads that start collectives must keep to one order on all ranks.
 */
typedef struct allfold_starter allfold_starter;

/**
 * Gathers every rank's `bytes` at `mine` into `all` on every rank, in rank order, as MPI_Allgather does.
 * Returns 0, or anything else if it has failed. allfold applies no time-out to it.
 */
typedef int (*allfold_exchange)(const void *mine, void *all, size_t bytes, void *context);

/** What allfold_connect needs. Members that are not given must be zero. */
typedef struct allfold_startup {
  /** This rank, from 0. */
  int rank;
  /** The number of ranks. */
  int size;
  /** The allgather. It is called a few times, and never after allfold_connect has returned. */
  allfold_exchange exchange;
  /**
   * Optional, for a runtime whose own messages need progress. A thread that waits for a peer calls this
   * function repeatedly, and never sleeps. The function must not call allfold. It serves all communicators
   * that are made from this one, and their requests. If several threads use those at once, it runs on
   * several threads at once.
   */
  void (*while_waiting)(void *context);
  /**
   * Passed to `exchange` and `while_waiting`. With `while_waiting`, the context must last until all those
   * communicators and requests have been freed.
   */
  void *context;
  /** Optional: strings such as "ALLFOLD_TIMEOUT=60", and then NULL. */
  const char *const *settings;
  /** Unless this is 0, the ALLFOLD_ variables count too, where `settings` does not override them. */
  int read_environment;
  /** For later releases. */
  void *reserved[8];
} allfold_startup;

/** An error. Only allfold makes this struct, and later releases may add members at its end. */
typedef struct allfold_error {
  /** The code that was returned. */
  int code;
  /** What happened, to which rank, and what to do. */
  const char *message;
  /** The ranks that the error is about, as for allfold_last_error_rank. */
  const int *ranks;
  /** The number of those ranks. */
  size_t rank_count;
} allfold_error;

/** An element type: ALLFOLD_F64 and the like. */
typedef int allfold_type;

/** A built-in operator: ALLFOLD_SUM and the like. */
typedef int allfold_op;

/**
 * A sum of double and float values and products that is kept exactly, and is rounded once. All zeros, as from
 * `= {0}`, is the empty sum. It may be copied, and is an element of reductions with ALLFOLD_EXACT and ALLFOLD_SUM.
 */
typedef struct allfold_accumulator {
  /** What these words mean may change between releases. */
  uint64_t opaque[68];
} allfold_accumulator;

/** What an allfold_call does: ALLFOLD_ALLREDUCE and the like. */
typedef int allfold_collective;

/**
 * An operator of your own, which must be associative. It sets `right[i] = left[i] op right[i]`, where the
 * left operand comes from the lower ranks. It may be given any part of the vector, but never an empty part.
 * It returns 0, or anything else to fail the call. It must not call allfold, throw or jump.
 *
 * In a blocking call the operator runs on the caller's thread. In a started call it may run on any thread
 * that is in an allfold call of the same job, or on the progress thread, but never on two threads at once.
 */
typedef int (*allfold_function)(const void *left, void *right, size_t count, void *context);

/**
 * A call with its arguments and options. Members that the call does not use must be zero, as an
 * initialiser leaves them. A reduction has one of `op`, `ops` and `function`. A function that takes an
 * allfold_call copies everything except the two buffers and the context.
 */
typedef struct allfold_call {
  /** Which call to make. */
  allfold_collective collective;
  /** The input. */
  const void *input;
  /** The output. If it is `input`, the call is in place. */
  void *output;
  /** The same as `count` or `bytes` in the collective's own function. */
  size_t count;
  /** The elements' type. */
  allfold_type type;
  /** A built-in operator. */
  allfold_op op;
  /** A built-in operator for each element of the input. */
  const allfold_op *ops;
  /** An operator of your own. */
  allfold_function function;
  /** Passed to `function`. */
  void *context;
  /**
   * The bytes of an element of `function`, instead of `type`: 1 byte to 1 GiB. Elements may need an
   * alignment of up to 64. In a collective with offsets for its blocks: the bytes of the elements that are counted.
   */
  size_t element_size;
  /** Unless this is 0, `function` may get its operands in either order. */
  int commutative;
  /** The rank that gets the result of a reduce or a gather, or has the input of a broadcast or a scatter. */
  int root;
  /** The elements in each rank's block. */
  const size_t *counts;
  /** The dimension of a sub-cube allreduce. A dimension that is too large means all ranks. */
  int dimension;
  /**
   * The offsets of a segmented allreduce: one more than `segments`, and never decreasing. Or where each
   * rank's block starts.
   */
  const size_t *offsets;
  /** The number of segments. */
  size_t segments;
  /** Forces an algorithm, such as "tree:3". All ranks must force the same algorithm. */
  const char *algorithm;
  /** The time-out, in seconds without progress. 0 means ALLFOLD_TIMEOUT, and INFINITY means no limit. */
  double timeout;
  __extension__ union {
    /** The members below, as words. */
    void *reserved[8];
    __extension__ struct {
      /** The counts of an alltoallv's output. */
      const size_t *output_counts;
      /** The offsets of an alltoallv's output. */
      const size_t *output_offsets;
      /** The most bytes that a receive takes. */
      size_t capacity;
      /** The rank that a send goes to. */
      int to;
      /** The rank that a receive comes from. */
      int from;
      /** The tag of a send or a receive. */
      uint32_t tag;
      /** For later releases. */
      uint32_t spare[7];
    };
  };
} allfold_call;

/**
 * The totals of the calls that have one name, operator, type and algorithm. A string that does not apply is "".
 * Later releases may add members at the end of this struct and the next two.
 */
typedef struct allfold_call_statistics {
  /** Such as "allreduce", "send" or "split". */
  const char *name;
  /** A reduction's operator, such as "sum". */
  const char *op;
  /** A reduction's element type, such as "f64". */
  const char *data_type;
  /** A collective's algorithm, such as "flat". */
  const char *algorithm;
  /** The number of calls. */
  uint64_t count;
  /** A collective counts the longer of its two buffers. A send or a receive counts its message. */
  uint64_t bytes;
  /** The time in which a thread worked on the calls or waited for them. */
  double seconds;
  /** The part of `seconds` in which the calls could not go on without another rank. */
  double waiting_seconds;
} allfold_call_statistics;

/** How long this rank has waited for another. */
typedef struct allfold_wait_statistics {
  /** The other rank, as the whole job numbers it. */
  int rank;
  /** The sum of the waits. */
  double seconds;
} allfold_wait_statistics;

/** Where one rank's time has gone, on all its communicators. */
typedef struct allfold_statistics {
  /** The time since start-up. */
  double elapsed_seconds;
  /** Each kind of call that has ended, with the kind that took longest first. */
  const struct allfold_call_statistics *const *calls;
  /** The length of `calls`. */
  size_t calls_len;
  /** The ranks that this rank has waited for, with the longest wait first. */
  const struct allfold_wait_statistics *const *waited_for;
  /** The length of `waited_for`. */
  size_t waited_for_len;
} allfold_statistics;

/** int8_t */
#define ALLFOLD_I8 101

/** int16_t */
#define ALLFOLD_I16 102

/** int32_t */
#define ALLFOLD_I32 103

/** int64_t */
#define ALLFOLD_I64 104

/** uint8_t */
#define ALLFOLD_U8 105

/** uint16_t */
#define ALLFOLD_U16 106

/** uint32_t */
#define ALLFOLD_U32 107

/** uint64_t */
#define ALLFOLD_U64 108

/** _Float16 */
#define ALLFOLD_F16 109

/** __bf16 */
#define ALLFOLD_BF16 110

/** float */
#define ALLFOLD_F32 111

/** double */
#define ALLFOLD_F64 112

/** float complex: two parts of 32 bits */
#define ALLFOLD_C32 113

/** double complex: two parts of 64 bits */
#define ALLFOLD_C64 114

/** bool, which must hold 0 or 1 */
#define ALLFOLD_BOOL 115

/** struct { int8_t value; int32_t index; } */
#define ALLFOLD_I8_I32 116

/** struct { int16_t value; int32_t index; } */
#define ALLFOLD_I16_I32 117

/** struct { int32_t value; int32_t index; } */
#define ALLFOLD_I32_I32 118

/** struct { int64_t value; int32_t index; } */
#define ALLFOLD_I64_I32 119

/** struct { uint8_t value; int32_t index; } */
#define ALLFOLD_U8_I32 120

/** struct { uint16_t value; int32_t index; } */
#define ALLFOLD_U16_I32 121

/** struct { uint32_t value; int32_t index; } */
#define ALLFOLD_U32_I32 122

/** struct { uint64_t value; int32_t index; } */
#define ALLFOLD_U64_I32 123

/** struct { _Float16 value; int32_t index; } */
#define ALLFOLD_F16_I32 124

/** struct { __bf16 value; int32_t index; } */
#define ALLFOLD_BF16_I32 125

/** struct { float value; int32_t index; } */
#define ALLFOLD_F32_I32 126

/** struct { double value; int32_t index; } */
#define ALLFOLD_F64_I32 127

/** struct { int8_t value; int64_t index; } */
#define ALLFOLD_I8_I64 128

/** struct { int16_t value; int64_t index; } */
#define ALLFOLD_I16_I64 129

/** struct { int32_t value; int64_t index; } */
#define ALLFOLD_I32_I64 130

/** struct { int64_t value; int64_t index; } */
#define ALLFOLD_I64_I64 131

/** struct { uint8_t value; int64_t index; } */
#define ALLFOLD_U8_I64 132

/** struct { uint16_t value; int64_t index; } */
#define ALLFOLD_U16_I64 133

/** struct { uint32_t value; int64_t index; } */
#define ALLFOLD_U32_I64 134

/** struct { uint64_t value; int64_t index; } */
#define ALLFOLD_U64_I64 135

/** struct { _Float16 value; int64_t index; } */
#define ALLFOLD_F16_I64 136

/** struct { __bf16 value; int64_t index; } */
#define ALLFOLD_BF16_I64 137

/** struct { float value; int64_t index; } */
#define ALLFOLD_F32_I64 138

/** struct { double value; int64_t index; } */
#define ALLFOLD_F64_I64 139

/** struct { float value; float index; } */
#define ALLFOLD_F32_F32 140

/** struct { double value; double index; } */
#define ALLFOLD_F64_F64 141

/** allfold_accumulator, whose only operator is ALLFOLD_SUM */
#define ALLFOLD_EXACT 201

/** The sum. Integers wrap. */
#define ALLFOLD_SUM 301

/** The product. */
#define ALLFOLD_PROD 302

/** The least value. */
#define ALLFOLD_MIN 303

/** The greatest value. */
#define ALLFOLD_MAX 304

/** The mean, of floats and complex numbers. */
#define ALLFOLD_AVG 305

/** The value nearest to zero, with its sign. */
#define ALLFOLD_ABSMIN 306

/** The value farthest from zero, with its sign. */
#define ALLFOLD_ABSMAX 307

/** 1 if all operands are non-zero. */
#define ALLFOLD_LAND 308

/** 1 if any operand is non-zero. */
#define ALLFOLD_LOR 309

/** 1 if an odd number of operands are non-zero. */
#define ALLFOLD_LXOR 310

/** Bitwise and. */
#define ALLFOLD_BAND 311

/** Bitwise or. */
#define ALLFOLD_BOR 312

/** Bitwise exclusive or. */
#define ALLFOLD_BXOR 313

/** The pair with the least value, and on a tie the lowest index. */
#define ALLFOLD_MINLOC 314

/** The pair with the greatest value, and on a tie the lowest index. */
#define ALLFOLD_MAXLOC 315

/** As allfold_allreduce. */
#define ALLFOLD_ALLREDUCE 401

/** As allfold_reduce, with `root`. */
#define ALLFOLD_REDUCE 402

/** As allfold_scan. */
#define ALLFOLD_SCAN 403

/** As allfold_exscan. */
#define ALLFOLD_EXSCAN 404

/** As allfold_reduce_scatter_block. */
#define ALLFOLD_REDUCE_SCATTER_BLOCK 405

/** As allfold_reduce_scatter, with `counts` instead of `count`. */
#define ALLFOLD_REDUCE_SCATTER 406

/** An allreduce within each aligned group of 2^dimension ranks. */
#define ALLFOLD_SUBCUBE_ALLREDUCE 407

/**
 * Elements `offsets[k]` to `offsets[k + 1] - 1` are reduced within aligned groups of 2^(k + 1) ranks. The
 * rest of the output is untouched.
 */
#define ALLFOLD_SEGMENTED_ALLREDUCE 408

/** As allfold_barrier. */
#define ALLFOLD_BARRIER 409

/** As allfold_broadcast of `count` bytes at `output`, with `root`. */
#define ALLFOLD_BROADCAST 410

/** As allfold_allgather of `count` bytes. */
#define ALLFOLD_ALLGATHER 411

/** As allfold_gather of `count` bytes, with `root`. */
#define ALLFOLD_GATHER 412

/** As allfold_scatter of `count` bytes, with `root`. */
#define ALLFOLD_SCATTER 413

/** As allfold_alltoall of `count` bytes. */
#define ALLFOLD_ALLTOALL 414

/** As allfold_allgatherv, with `count`, `counts`, `offsets` and `element_size`. */
#define ALLFOLD_ALLGATHERV 415

/** As allfold_gatherv, with the same members and `root`. */
#define ALLFOLD_GATHERV 416

/** As allfold_scatterv, with the same members and `root`. */
#define ALLFOLD_SCATTERV 417

/**
 * As allfold_alltoallv, with `counts` and `offsets` for the input, `output_counts`, `output_offsets` and
 * `element_size`.
 */
#define ALLFOLD_ALLTOALLV 418

/** As allfold_send of `count` bytes at `input`, with `to` and `tag`. */
#define ALLFOLD_SEND 419

/** As allfold_receive into `capacity` bytes at `output`, with `from` and `tag`. */
#define ALLFOLD_RECEIVE 420

/** As allfold_send_receive, with the members of both. */
#define ALLFOLD_SEND_RECEIVE 421

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/** The version of the library, such as "0.1.0". */
const char *allfold_version(void);

/**
 * Joins the job that this process was started in, by allfold run, mpiexec, mpirun, srun or torchrun. The
 * settings come from the ALLFOLD_ variables. A process without a launcher is rank 0 of 1. A program that
 * also uses MPI should call MPI_Init first.
 */
int allfold_init(struct allfold_comm **comm);

/**
 * Connects ranks through a runtime's own allgather. All ranks call this together. A process may call it more
 * than once: to hold several ranks, or to connect the survivors of a failure.
 */
int allfold_connect(const struct allfold_startup *startup,
                    struct allfold_comm **comm);

/**
 * The error that has broken the communicator, or else the latest error that a function has returned for it, or
 * NULL. Unlike allfold_last_error it does not depend on the thread, but no other thread may be using `comm`. It is
 * valid until the next call on `comm`.
 */
const struct allfold_error *allfold_comm_error(const struct allfold_comm *comm);

/**
 * Leaves the communicator, without waiting for anyone. Its requests and starters continue, and its shared
 * buffers are freed with the last of those. NULL is ignored.
 */
void allfold_free(struct allfold_comm *comm);

/** This rank's number, from 0; -1 for NULL. */
int allfold_rank(const struct allfold_comm *comm);

/** The number of ranks; -1 for NULL. */
int allfold_size(const struct allfold_comm *comm);

/** What connects the ranks: "shm", "tcp", "ofi", "shm+tcp" or "shm+ofi"; "" for NULL. */
const char *allfold_transport(const struct allfold_comm *comm);

/**
 * The algorithm of the latest call if that was a blocking collective with nothing beside it, and otherwise "". The
 * string is valid until this function is next called for `comm`.
 */
const char *allfold_last_algorithm(const struct allfold_comm *comm);

/**
 * Makes a communicator of the ranks that give the same `color`, which is 0 or more. The ranks are ordered by
 * `key`, and then by their rank in `comm`. The new communicator may outlive `comm`. With ALLFOLD_NO_COLOR,
 * `*group` is NULL. A split that lacks resources fails on all ranks, and `comm` stays usable.
 */
int allfold_split(struct allfold_comm *comm,
                  int color,
                  int key,
                  struct allfold_comm **group);

/**
 * Makes a communicator of the same ranks, whose calls do not mix with those of `comm`: for a library, or
 * another thread.
 */
int allfold_duplicate(struct allfold_comm *comm,
                      struct allfold_comm **twin);

/**
 * Breaks the communicator, and returns at once. Any thread may call this, even while another thread is in a
 * call on `comm`. That call then fails within about 0.1 s. The peers get the error, with `reason` in it,
 * only once a call on `comm` has failed or `comm` has been freed. Free `comm` before exiting, so that they
 * do.
 */
int allfold_abort(struct allfold_comm *comm,
                  const char *reason);

/**
 * For bindings to other languages: reports that `call` has been given bad arguments, as allfold's own checks do.
 * Unless `comm` is NULL this breaks it, so that no peer waits. Returns the error's code.
 */
int allfold_reject(struct allfold_comm *comm,
                   const char *call,
                   const char *problem);

/** The bytes of an element, or 0 if there is no such type. */
size_t allfold_type_size(allfold_type type);

/**
 * Combines all ranks' `count` elements one by one, and gives every rank the result. Here and below,
 * `in == out` means in place; otherwise the two must not overlap.
 */
int allfold_allreduce(struct allfold_comm *comm,
                      const void *in,
                      void *out,
                      size_t count,
                      allfold_type type,
                      allfold_op op);

/** Like allfold_allreduce, but only `root` gets the result. Elsewhere `out` is untouched, and may be NULL. */
int allfold_reduce(struct allfold_comm *comm,
                   const void *in,
                   void *out,
                   size_t count,
                   allfold_type type,
                   allfold_op op,
                   int root);

/** Gives rank x the combination of the inputs of ranks 0 to x. */
int allfold_scan(struct allfold_comm *comm,
                 const void *in,
                 void *out,
                 size_t count,
                 allfold_type type,
                 allfold_op op);

/**
 * Gives rank x the combination of the inputs of ranks 0 to x - 1. On rank 0 `out` is untouched, and may
 * be NULL.
 */
int allfold_exscan(struct allfold_comm *comm,
                   const void *in,
                   void *out,
                   size_t count,
                   allfold_type type,
                   allfold_op op);

/**
 * Combines inputs of one block of `count` elements for each rank, and gives rank x block x. In place, the
 * block is left at the start of the buffer.
 */
int allfold_reduce_scatter_block(struct allfold_comm *comm,
                                 const void *in,
                                 void *out,
                                 size_t count,
                                 allfold_type type,
                                 allfold_op op);

/** Like allfold_reduce_scatter_block, but block x has `counts[x]` elements, which may be none. */
int allfold_reduce_scatter(struct allfold_comm *comm,
                           const void *in,
                           void *out,
                           const size_t *counts,
                           allfold_type type,
                           allfold_op op);

/** Returns once every rank has called this function. */
int allfold_barrier(struct allfold_comm *comm);

/** Copies the buffer of `root` to all other ranks. */
int allfold_broadcast(struct allfold_comm *comm, void *buffer, size_t bytes, int root);

/**
 * Completes the started collectives, waits for all ranks, and reports any fault that has gone unnoticed. A fault
 * can go unnoticed because a rank that only sends in a call returns without hearing from the others. This
 * function is optional, but if one rank calls it, all must. It does not wait for sends and
 * receives, and does not free the communicator. On the job's first communicator it also ends the trace of ALLFOLD_TRACE,
 * and prints the report of ALLFOLD_REPORT for all ranks.
 */
int allfold_finish(struct allfold_comm *comm);

/**
 * Gives every rank the sum of all ranks' values, rounded once, to nearest even. The ranks' counts may differ, and
 * may be 0. The result depends neither on the number of ranks nor on which rank has which value.
 */
int allfold_exact_sum(struct allfold_comm *comm,
                      const double *x,
                      size_t count,
                      double *result);

/** Like allfold_exact_sum, for the products `x[i] * y[i]`. No product is rounded. */
int allfold_exact_dot(struct allfold_comm *comm,
                      const double *x,
                      const double *y,
                      size_t count,
                      double *result);

/** allfold_exact_sum for floats. */
int allfold_exact_sum_f32(struct allfold_comm *comm, const float *x, size_t count, float *result);

/** allfold_exact_dot for floats. */
int allfold_exact_dot_f32(struct allfold_comm *comm,
                          const float *x,
                          const float *y,
                          size_t count,
                          float *result);

/** Adds `count` values, whose type is ALLFOLD_F64 or ALLFOLD_F32. */
int allfold_accumulator_add(struct allfold_accumulator *sum,
                            const void *x,
                            size_t count,
                            allfold_type type);

/** Adds `count` products `x[i] * y[i]`, of ALLFOLD_F64 or ALLFOLD_F32. No product is rounded. */
int allfold_accumulator_add_products(struct allfold_accumulator *sum,
                                     const void *x,
                                     const void *y,
                                     size_t count,
                                     allfold_type type);

/** Adds all terms of `other` to `sum`. */
int allfold_accumulator_merge(struct allfold_accumulator *sum, const struct allfold_accumulator *other);

/** Adds all terms of `other` to `sum`, each with its sign reversed. */
int allfold_accumulator_subtract(struct allfold_accumulator *sum,
                                 const struct allfold_accumulator *other);

/**
 * Sets `*result`, whose type is ALLFOLD_F64 or ALLFOLD_F32, to the value nearest to the sum, with ties to even.
 * NaN, infinities and -0 follow IEEE 754.
 */
int allfold_accumulator_round(const struct allfold_accumulator *sum,
                              void *result,
                              allfold_type type);

/**
 * Gives every rank all inputs of `bytes` each, end to end in rank order. Here and below, block x of a buffer is
 * rank x's. A call is in place if one buffer is the rank's own block of the other. With `in == out` it is in place
 * too: the buffer has all blocks, or only its own on a rank that is not the root.
 */
int allfold_allgather(struct allfold_comm *comm,
                      const void *in,
                      void *out,
                      size_t bytes);

/** Like allfold_allgather, but only `root` gets the result. Elsewhere `out` is untouched, and may be NULL. */
int allfold_gather(struct allfold_comm *comm,
                   const void *in,
                   void *out,
                   size_t bytes,
                   int root);

/**
 * Gives each rank its block of `bytes` from the input of `root`. Elsewhere `in` is ignored, and may be NULL. If
 * the root calls in place, its buffer does not change.
 */
int allfold_scatter(struct allfold_comm *comm,
                    const void *in,
                    void *out,
                    size_t bytes,
                    int root);

/** Sends block x of the input to rank x, and receives block x of the output from rank x. A block has `bytes`. */
int allfold_alltoall(struct allfold_comm *comm,
                     const void *in,
                     void *out,
                     size_t bytes);

/**
 * Like allfold_allgather, with `count` elements from this rank. Block x has `counts[x]` elements, and starts at
 * element `offsets[x]`. Here and below, NULL offsets put the blocks end to end, and the blocks of an output must
 * not overlap. All ranks pass the same counts, and each may pass its own offsets.
 */
int allfold_allgatherv(struct allfold_comm *comm,
                       const void *in,
                       size_t count,
                       void *out,
                       const size_t *counts,
                       const size_t *offsets,
                       size_t element_size);

/**
 * Like allfold_allgatherv, but only `root` gets the result. The other ranks' `out`, `counts` and `offsets` are
 * ignored.
 */
int allfold_gatherv(struct allfold_comm *comm,
                    const void *in,
                    size_t count,
                    void *out,
                    const size_t *counts,
                    const size_t *offsets,
                    size_t element_size,
                    int root);

/**
 * The reverse of allfold_gatherv: this rank gets `count` elements. Only the root's `in`, `counts` and `offsets`
 * are read.
 */
int allfold_scatterv(struct allfold_comm *comm,
                     const void *in,
                     const size_t *counts,
                     const size_t *offsets,
                     void *out,
                     size_t count,
                     size_t element_size,
                     int root);

/**
 * Like allfold_alltoall, with counts and offsets for the blocks of each buffer. In place, `in_counts` must be NULL,
 * or both buffers must have the same blocks. Counts that do not fit each other are a mismatch that names the two ranks.
 */
int allfold_alltoallv(struct allfold_comm *comm,
                      const void *in,
                      const size_t *in_counts,
                      const size_t *in_offsets,
                      void *out,
                      const size_t *out_counts,
                      const size_t *out_offsets,
                      size_t element_size);

/**
 * Sends `bytes` to rank `to`, which may be this rank, and returns once `buffer` may be used again. Messages do
 * not take part in the order of collectives.
 *
 * A send may have to wait for its receive. It does not while the peer has at most 48 KiB of this rank's messages
 * left to receive, this one included, each counted with 256 bytes more. Over a network it may still wait until
 * the peer is in a call on this communicator.
 */
int allfold_send(struct allfold_comm *comm,
                 const void *buffer,
                 size_t bytes,
                 int to,
                 uint32_t tag);

/**
 * Receives the oldest message that rank `from` has sent with `tag`, and sets `*received` to its bytes unless
 * `received` is NULL. A message of more than `capacity` bytes is a mismatch.
 */
int allfold_receive(struct allfold_comm *comm,
                    void *buffer,
                    size_t capacity,
                    int from,
                    uint32_t tag,
                    size_t *received);

/** A send and a receive at once, so that neither waits for the other. The buffers must not overlap. */
int allfold_send_receive(struct allfold_comm *comm,
                         const void *in,
                         size_t bytes,
                         int to,
                         void *out,
                         size_t capacity,
                         int from,
                         uint32_t tag,
                         size_t *received);

/** Runs `call`, and blocks until it is complete. To learn the length of a message, use allfold_receive or a request. */
int allfold_run(struct allfold_comm *comm,
                const struct allfold_call *call);

/**
 * Replaces `*flags` by the bitwise AND of the flags of all ranks that are left, on a broken communicator too.
 * Every rank that gets ALLFOLD_OK gets the same value, whoever dies meanwhile. It fails as allfold_shrink does, and
 * then leaves `*flags` as it is.
 */
int allfold_agree(struct allfold_comm *comm,
                  uint64_t *flags);

/**
 * Makes a communicator of the ranks that are left, in their old order. All of them call this, whether `comm` is
 * broken or not, and all get the same group. `comm` must still be freed. A rank that was taken for silent, or
 * finds too many peers silent, gets ALLFOLD_ERR_EXCLUDED.
 */
int allfold_shrink(struct allfold_comm *comm,
                   struct allfold_comm **survivors);

/**
 * Makes a communicator of the `count` ranks at `ranks`, in that order. Only those ranks call this, all with the
 * same list, whether `comm` is broken or not. If one of them is gone, the others get ALLFOLD_ERR_DIED.
 */
int allfold_regroup(struct allfold_comm *comm,
                    const int *ranks,
                    size_t count,
                    struct allfold_comm **group);

/**
 * If allfold_shrink or allfold_regroup made `comm`: the number of ranks of the old communicator that are not in it.
 * Otherwise 0. The lowest `capacity` of those ranks are written to `ranks`, unless that is NULL.
 */
size_t allfold_gone(const struct allfold_comm *comm,
                    int *ranks,
                    size_t capacity);

/** Starts `call`, and returns at once. `*request` must be freed, unless this fails and makes it NULL. */
int allfold_start(struct allfold_comm *comm,
                  const struct allfold_call *call,
                  struct allfold_request **request);

/**
 * Checks and plans `call` for allfold_restart. A restart then never plans, and only the first restart
 * allocates, except in a send or a receive, and in a gatherv, scatterv or alltoallv of long blocks. This function
 * does not send, wait, or touch the buffers. Other ranks need not call it.
 */
int allfold_prepare(struct allfold_comm *comm,
                    const struct allfold_call *call,
                    struct allfold_request **request);

/**
 * Starts a request's call on the current contents of its buffers. If the request is under way, or does not
 * belong to `comm`, this breaks `comm`.
 */
int allfold_restart(struct allfold_comm *comm,
                    struct allfold_request *request);

/**
 * Advances the call by a bounded amount of work, and sets `*done` to whether it is complete. A call that was never
 * started counts as complete.
 */
int allfold_test(struct allfold_request *request,
                 int *done);

/** Waits until the call is complete. The request stays, to be started again or freed. */
int allfold_wait(struct allfold_request *request);

/**
 * Waits for at most `seconds`, and sets `*done` to whether the call is complete. A negative time counts as
 * 0. Running out of time here is not an error.
 */
int allfold_wait_for(struct allfold_request *request,
                     double seconds,
                     int *done);

/**
 * Takes back a receive that no message has matched, and returns 1. The call is then complete, with 0 bytes. For any
 * other call, or NULL, this returns 0 and changes nothing: wait for that call before you free it.
 */
int allfold_cancel(struct allfold_request *request);

/**
 * The bytes of this rank's result, which after a receive are those of the message. It is 0 unless a test or a wait
 * has found the call complete.
 */
size_t allfold_request_bytes(const struct allfold_request *request);

/**
 * The error of the request's latest test, wait or restart, or NULL. Unlike allfold_last_error it does not depend on
 * the thread. It is valid until the next call on `request`.
 */
const struct allfold_error *allfold_request_error(const struct allfold_request *request);

/**
 * Frees a request, without waiting. The buffers belong to the caller again. If the call is not complete, this breaks
 * the communicator, unless the call is a receive that no message has matched. NULL is ignored.
 */
void allfold_request_free(struct allfold_request *request);

/**
 * Waits for at most `seconds`, which may be 0 or INFINITY, until any of `count` requests is complete or has failed.
 * It sets `*index` to that request, and returns its outcome. The requests may belong to different communicators.
 *
 * It leaves out NULL, and requests that are not under way. `*index` is ALLFOLD_NO_REQUEST if the time runs out, the
 * wait is interrupted, or no request is left. Only the request at `*index` has ended, whatever this function returns.
 */
int allfold_wait_any(struct allfold_request *const *requests,
                     size_t count,
                     double seconds,
                     int *index);

/**
 * Sets `*descriptor` to a non-blocking eventfd for an event loop. It becomes readable whenever a call ends that is
 * started on `comm` from now on, and the progress thread advances those calls. Read 8 bytes to clear it, and then
 * test the requests. A test finds every end that the descriptor has signalled. The descriptor may also be readable
 * for an end that a test has already found. Do not close it: it lasts as long as `comm`, and each call of this
 * function gives the same one. After an error `*descriptor` is -1.
 */
int allfold_descriptor(struct allfold_comm *comm,
                       int *descriptor);

/**
 * Ends one wait for a request of `comm` within about 0.1 s, with ALLFOLD_ERR_INTERRUPTED. If no such wait is held up,
 * it ends the next that is. The call goes on, and can be waited for again. A blocking call is not interrupted: start
 * it and wait, or use allfold_abort. Any thread may call this, and so may a signal handler.
 */
int allfold_interrupt(struct allfold_comm *comm);

/** Makes a starter. The rank leaves the communicator when `comm` and all its starters have been freed. */
int allfold_starter_new(struct allfold_comm *comm, struct allfold_starter **starter);

/** Like allfold_start. */
int allfold_starter_start(const struct allfold_starter *starter,
                          const struct allfold_call *call,
                          struct allfold_request **request);

/** Frees a starter. Its requests continue. NULL is ignored. */
void allfold_starter_free(struct allfold_starter *starter);

/**
 * Allocates a shared buffer of `bytes` zeros, aligned to a page. The calls of `comm` need not copy data in
 * it. Any part of it may be a call's input or output, whatever the other ranks pass. All ranks allocate
 * together, and may ask for different lengths. If one rank lacks the memory, the allocation fails on all
 * ranks, and `comm` stays usable. A forked child may share the memory instead of getting a copy.
 */
int allfold_buffer_alloc(struct allfold_comm *comm,
                         size_t bytes,
                         void **buffer);

/** Frees a buffer of `comm` that no call is using, without waiting for anyone. NULL is ignored. */
int allfold_buffer_free(struct allfold_comm *comm, void *buffer);

/**
 * The message of this thread's latest error: what happened, to which rank, and what to do. It is "" before
 * the first error, and stays valid until the thread's next error.
 */
const char *allfold_last_error(void);

/**
 * The rank at `index` among the ranks that this thread's latest error is about, or -1 past the last. They
 * are the rank that died or passed the bad argument, the two ranks whose calls differ, or the ranks that
 * were waited for.
 */
int allfold_last_error_rank(size_t index);

/**
 * Where this rank's time has gone so far. It is NULL unless ALLFOLD_REPORT or ALLFOLD_TRACE is set;
 * ALLFOLD_REPORT=quiet counts without printing. The function does not communicate. Its result is valid until it is next
 * called for `comm`, or `comm` is freed.
 */
const struct allfold_statistics *allfold_comm_statistics(const struct allfold_comm *comm);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ALLFOLD_H */
