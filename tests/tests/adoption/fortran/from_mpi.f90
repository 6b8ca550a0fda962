! Starts from an MPI communicator. The other rank runs c/from_mpi.c, which makes the same calls.
program from_mpi
  use mpi
  use allfold
  use allfold_mpi
  implicit none
  integer, parameter :: bytes = 16 * 2**20
  character, save, asynchronous :: message(bytes)
  type(allfold_comm) :: comm
  integer :: stat, code, rank, inter, reversed, sender, request
  double precision :: sum

  call allfold_init_mpi(MPI_COMM_WORLD, comm, stat)
  if (stat /= ALLFOLD_ERR_ARGUMENT .or. index(allfold_last_error(), "MPI is not running") == 0) error stop 1
  call MPI_Init(code)
  call allfold_init_mpi(MPI_COMM_NULL, comm, stat)
  if (stat /= ALLFOLD_ERR_ARGUMENT .or. index(allfold_last_error(), "intracommunicator") == 0) error stop 2
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, inter, code)
  call allfold_init_mpi(inter, comm, stat)
  if (stat /= ALLFOLD_ERR_ARGUMENT) error stop 3
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, code)
  call allfold_init_mpi(reversed, comm)
  call MPI_Comm_free(reversed, code)
  if (allfold_size(comm) /= 2) error stop 4
  if (allfold_rank(comm) /= 1 - rank) error stop 5

  do sender = 0, 1
    request = MPI_REQUEST_NULL
    if (rank == sender) then
      call MPI_Isend(message, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, request, code)
    else
      call MPI_Recv(message, bytes, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, code)
    end if
    call allfold_exact_sum(comm, [-1d300, 2d0], 2, sum)
    if (sum /= 3) error stop 6
    call MPI_Wait(request, MPI_STATUS_IGNORE, code)
  end do
  call MPI_Finalize(code)
  call allfold_finish(comm)
  call allfold_free(comm)
  print '(a)', "passed"
end program
