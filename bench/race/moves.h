/* The calls that reduce nothing, and how MPI and allfold make them. The root is rank 0.
 *
 * BYTES is a rank's longest vector, as in a reduce-scatter. So allgather, gather, scatter and alltoall move blocks of
 * BYTES / RANKS. In a ping-pong an even rank sends its input to the next rank, which answers with its own input. A
 * last rank that has no partner is idle.
 */

#pragma once

#include "calls.h"

/* One block of this rank's output is the input of rank `source`, from element `first` on. */
struct origin {
    int source, first;
};

static int is_move(void) { return collective >= BARRIER; }

static int partner(void) { return rank ^ 1; }

static struct call next_move(int count) {
    int block = collective == BROADCAST || collective == PING_PONG ? count : (count + ranks - 1) / ranks;
    int inputs = collective == SCATTER || collective == ALLTOALL ? block * ranks : block;
    return (struct call){.collective = collective, .inputs = inputs, .count = block};
}

static int output_blocks(void) {
    switch (collective) {
    case BROADCAST: return rank > 0;
    case ALLGATHER:
    case ALLTOALL: return ranks;
    case GATHER: return rank == 0 ? ranks : 0;
    case SCATTER: return 1;
    case PING_PONG: return partner() < ranks;
    default: return 0;
    }
}

static struct origin origin_of(int block, const struct call *call) {
    int first = collective == SCATTER || collective == ALLTOALL ? rank * call->count : 0;
    return (struct origin){collective == PING_PONG ? partner() : block, first};
}

static void move_mpi(struct contestant *c, int index, const struct call *call) {
    double *in = c->input, *out = c->output;
    int count = call->count;
    MPI_Comm comm = c->mpi[index];
    const struct mpi_functions *mpi = &c->functions;
    switch (call->collective) {
    case BARRIER: mpi->Barrier(comm); break;
    case BROADCAST: mpi->Bcast(rank == 0 ? in : out, count, MPI_DOUBLE, 0, comm); break;
    case ALLGATHER: mpi->Allgather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, comm); break;
    case GATHER: mpi->Gather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, 0, comm); break;
    case SCATTER: mpi->Scatter(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, 0, comm); break;
    case ALLTOALL: mpi->Alltoall(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, comm); break;
    default:
        if (partner() == ranks) break;
        if (rank < partner()) MPI_Send(in, count, MPI_DOUBLE, partner(), 0, comm);
        MPI_Recv(out, count, MPI_DOUBLE, partner(), 0, comm, MPI_STATUS_IGNORE);
        if (rank > partner()) MPI_Send(in, count, MPI_DOUBLE, partner(), 0, comm);
    }
}

static void move_allfold(struct contestant *c, int index, const struct call *call) {
    double *in = c->input, *out = c->output;
    size_t bytes = sizeof(double) * call->count;
    allfold_comm *comm = c->comms[index];
    switch (call->collective) {
    case BARRIER: check(c, c->barrier(comm)); break;
    case BROADCAST: check(c, c->broadcast(comm, rank == 0 ? in : out, bytes, 0)); break;
    case ALLGATHER: check(c, c->allgather(comm, in, out, bytes)); break;
    case GATHER: check(c, c->gather(comm, in, out, bytes, 0)); break;
    case SCATTER: check(c, c->scatter(comm, in, out, bytes, 0)); break;
    case ALLTOALL: check(c, c->alltoall(comm, in, out, bytes)); break;
    default:
        if (partner() == ranks) break;
        if (rank < partner()) check(c, c->send(comm, in, bytes, partner(), 0));
        check(c, c->receive(comm, out, bytes, partner(), 0, NULL));
        if (rank > partner()) check(c, c->send(comm, in, bytes, partner(), 0));
    }
}
