/* What the ranks of race.c share without any contestant's code: a clock, memory and a barrier. */

#pragma once

#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int rank, ranks;
/* The number of cores that the ranks are bound to in turn, or 0 if each rank has its own. */
static int crowded_cores;
static struct {
    _Alignas(128) atomic_long barriers;
    /* When the rank entered the latest barrier that was timed. */
    _Alignas(128) double entered;
} *arrivals;

static void fail(const char *subject, const char *problem) {
    fprintf(stderr, "race: rank %d: %s: %s\n", rank, subject, problem);
    MPI_Abort(MPI_COMM_WORLD, 1);
    /* The MPI_Abort of MPICH can return before the job is ended. */
    _exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int least(int a, int b) { return a < b ? a : b; }

/* Returns zeroed memory that all ranks see. MPI has no shared windows when it is told to use the network. */
static void *share(size_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "/allfold-race-%d", getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED || ftruncate(file, (off_t)bytes) != 0) fail(name, "cannot be made in /dev/shm");
    close(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) shm_unlink(name);
    return memory;
}

/* Each rank's release store pairs with the other ranks' acquire loads. */
static void barrier(void) {
    static long barriers;
    atomic_store_explicit(&arrivals[rank].barriers, ++barriers, memory_order_release);
    for (int other = 0; other < ranks; other++)
        while (other != rank && atomic_load_explicit(&arrivals[other].barriers, memory_order_acquire) < barriers)
            if (crowded_cores) sched_yield();
}
