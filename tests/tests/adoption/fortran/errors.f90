! Rank 1 makes the bad call that the argument names, without `stat`. Rank 0 prints what it hears.
program errors
  use allfold
  implicit none
  type(allfold_comm) :: comm
  character(len=10) :: fault
  double precision :: x(2) = 1, y
  integer :: stat

  call get_command_argument(1, fault)
  call allfold_init(comm)
  if (allfold_rank(comm) == 0) then
    call allfold_exact_sum(comm, x, 2, y, stat)
    if (stat == ALLFOLD_ERR_ARGUMENT) print '(2a)', "heard: ", allfold_last_error()
    stop
  end if
  select case (fault)
  case ("input")
    call allfold_reduce_scatter_block(comm, x, y, 2, ALLFOLD_F64, ALLFOLD_SUM)
  case ("output")
    call allfold_allreduce(comm, x, y, 2, ALLFOLD_F64, ALLFOLD_SUM)
  case ("in-place")
    call allfold_reduce(comm, ALLFOLD_IN_PLACE, x, 3, ALLFOLD_F64, ALLFOLD_SUM, 0)
  case ("negative")
    call allfold_scan(comm, x, y, -1, ALLFOLD_F64, ALLFOLD_SUM)
  case ("counts")
    call allfold_reduce_scatter(comm, x, y, [1], ALLFOLD_F64, ALLFOLD_SUM)
  case ("factors")
    call allfold_exact_dot(comm, x, x(:1), 2, y)
  end select
end program
