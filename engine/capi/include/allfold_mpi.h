/*
 * Starting allfold from an MPI communicator. This header is compiled with the program's own MPI, so liballfold
 * links none. It has nothing to do with the drop-in, liballfold_mpi.so.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef ALLFOLD_MPI_H
#define ALLFOLD_MPI_H

#include <allfold.h>
#include <mpi.h>
#include <string.h>

static inline int allfold_mpi_exchange_(const void *mine, void *all, size_t bytes, void *mpi) {
    return MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)mpi);
}

static inline int allfold_mpi_is_running_(void) {
    int has_begun, has_ended;
    MPI_Initialized(&has_begun);
    MPI_Finalized(&has_ended);
    return has_begun && !has_ended;
}

/* A peer may be waiting for one of this rank's MPI messages. A probe advances them if it finds no message. */
static inline void allfold_mpi_progress_(void *unused) {
    int level, is_main, found = 1, tag = 32767;
    (void)unused;
    if (!allfold_mpi_is_running_()) return;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (!is_main && level != MPI_THREAD_MULTIPLE) return;
    while (found && tag >= 0) MPI_Iprobe(MPI_ANY_SOURCE, tag--, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

/**
 * Makes a communicator of the ranks of `mpi`, in their order. All of them call this together. The settings come from
 * the ALLFOLD_ variables. `mpi` may be freed afterwards.
 *
 * While the main thread waits in allfold, it advances MPI's pending messages, so it counts as being in an MPI call.
 * With MPI_THREAD_MULTIPLE every waiting thread does so.
 */
static inline int allfold_init_mpi(MPI_Comm mpi, allfold_comm **comm) {
    allfold_startup startup;
    int is_inter;
    if (comm) *comm = NULL;
    if (!allfold_mpi_is_running_()) return allfold_reject(NULL, "allfold_init_mpi", "MPI is not running");
    if (mpi == MPI_COMM_NULL || MPI_Comm_test_inter(mpi, &is_inter) != MPI_SUCCESS || is_inter)
        return allfold_reject(NULL, "allfold_init_mpi", "it needs an intracommunicator");

    memset(&startup, 0, sizeof startup);
    MPI_Comm_rank(mpi, &startup.rank);
    MPI_Comm_size(mpi, &startup.size);
    startup.exchange = allfold_mpi_exchange_;
    startup.while_waiting = allfold_mpi_progress_;
    startup.context = &mpi;
    startup.read_environment = 1;
    return allfold_connect(&startup, comm);
}

#endif /* ALLFOLD_MPI_H */
