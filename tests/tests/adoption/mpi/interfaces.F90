! The collectives from Fortran, through mpif.h or the module that INTERFACE names: 1, 2 or 3.
! Each rank of a job may use another, or peer.c.

#if INTERFACE == 3
#define USE_MPI use mpi_f08
#define HANDLE(kind) type(kind)
#elif INTERFACE == 2
#define USE_MPI use mpi
#define HANDLE(kind) integer
#else
#define USE_MPI include 'mpif.h'
#define HANDLE(kind) integer
#endif

program interfaces
    USE_MPI
    integer :: rank, ranks, error, i, counts(4), starts(4), place(2)
    double precision :: numbers(4), results(4)
    logical :: truths(2)
    double precision, asynchronous :: started(4)
    HANDLE(MPI_Op) :: keep_left
    HANDLE(MPI_Request) :: request
    HANDLE(MPI_Datatype) :: real
#if INTERFACE == 3
    procedure(MPI_User_function) :: left_operand
#else
    external :: left_operand
#endif

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    if (ranks /= 4) error stop 'it needs 4 ranks'
    numbers = [(i * (rank + 1), i = 1, 4)]
    counts = 1

    results = numbers
    call MPI_Allreduce(MPI_IN_PLACE, results, 4, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (any(results /= [10, 20, 30, 40])) error stop 'allreduce'
    call MPI_Reduce(numbers, results, 4, MPI_DOUBLE_PRECISION, MPI_MAX, 0, MPI_COMM_WORLD, error)
    if (rank == 0 .and. any(results /= [4, 8, 12, 16])) error stop 'reduce'
    call MPI_Scan(numbers, results, 4, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (results(1) /= (rank + 1) * (rank + 2) / 2) error stop 'scan'
    call MPI_Exscan(numbers, results, 4, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
    if (rank > 0 .and. results(1) /= rank) error stop 'exscan'
    call MPI_Reduce_scatter_block(numbers, results, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (results(1) /= 10 * (rank + 1)) error stop 'reduce_scatter_block'
    call MPI_Reduce_scatter(numbers, results, counts, MPI_DOUBLE_PRECISION, MPI_MIN, MPI_COMM_WORLD, error)
    if (results(1) /= rank + 1) error stop 'reduce_scatter'

    truths = [.true., rank /= 2]
    call MPI_Allreduce(MPI_IN_PLACE, truths, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, error)
    if (.not. truths(1) .or. truths(2)) error stop 'logical'
    place = [mod(rank, 2), rank]
    call MPI_Allreduce(MPI_IN_PLACE, place, 1, MPI_2INTEGER, MPI_MAXLOC, MPI_COMM_WORLD, error)
    if (any(place /= 1)) error stop 'maxloc'
    call MPI_Op_create(left_operand, .false., keep_left, error)
    call MPI_Allreduce(numbers, results, 4, MPI_DOUBLE_PRECISION, keep_left, MPI_COMM_WORLD, error)
    if (any(results /= [1, 2, 3, 4])) error stop 'user operator'

    real = MPI_DOUBLE_PRECISION
    starts = [3, 2, 1, 0]
    call MPI_Barrier(MPI_COMM_WORLD, error)
    results = numbers
    call MPI_Bcast(results, 4, real, 1, MPI_COMM_WORLD, error)
    if (any(results /= [2, 4, 6, 8])) error stop 'bcast'
    results(rank + 1) = rank
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, results, 1, real, MPI_COMM_WORLD, error)
    if (any(results /= [0, 1, 2, 3])) error stop 'allgather'
    call MPI_Allgatherv(numbers, 1, real, results, counts, starts, real, MPI_COMM_WORLD, error)
    if (any(results /= [4, 3, 2, 1])) error stop 'allgatherv'
    call MPI_Gather(numbers, 1, real, results, 1, real, 0, MPI_COMM_WORLD, error)
    if (rank == 0 .and. any(results /= [1, 2, 3, 4])) error stop 'gather'
    call MPI_Gatherv(numbers(2), 1, real, results, counts, starts, real, 2, MPI_COMM_WORLD, error)
    if (rank == 2 .and. any(results /= [8, 6, 4, 2])) error stop 'gatherv'
    call MPI_Scatter(numbers, 1, real, results, 1, real, 2, MPI_COMM_WORLD, error)
    if (results(1) /= 3 * (rank + 1)) error stop 'scatter'
    call MPI_Scatterv(numbers, counts, starts, real, results, 1, real, 0, MPI_COMM_WORLD, error)
    if (results(1) /= 4 - rank) error stop 'scatterv'
    call MPI_Alltoall(numbers, 1, real, results, 1, real, MPI_COMM_WORLD, error)
    if (any(results /= numbers)) error stop 'alltoall'
    call MPI_Alltoallv(numbers, counts, starts, real, results, counts, starts, real, MPI_COMM_WORLD, error)
    if (any(results /= [4, 3, 2, 1] * (4 - rank))) error stop 'alltoallv'

    started = numbers
    call MPI_Iallreduce(MPI_IN_PLACE, started, 4, real, MPI_SUM, MPI_COMM_WORLD, request, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    if (any(started /= [10, 20, 30, 40]) .or. request /= MPI_REQUEST_NULL) error stop 'iallreduce'

    call MPI_Finalize(error)
    if (rank == 0) print '(a)', 'expected: handled 20, forwarded 0'
end program

subroutine left_operand(left, right, count, datatype)
    use iso_c_binding
    USE_MPI
    integer :: count
    HANDLE(MPI_Datatype) :: datatype
#if INTERFACE == 3
    type(c_ptr), value :: left, right
    double precision, pointer :: a(:), b(:)
    call c_f_pointer(left, a, [count])
    call c_f_pointer(right, b, [count])
    b = a
#else
    double precision :: left(count), right(count)
    right = left
#endif
    if (datatype /= MPI_DOUBLE_PRECISION) error stop 'the operator got another type'
end subroutine
