! Rank 1 of 3 stops without freeing its communicator, and the others go on.
program recovery
  use, intrinsic :: iso_c_binding, only: c_int64_t
  use allfold
  implicit none
  type(allfold_comm) :: world, survivors, reversed
  integer(c_int64_t) :: flags
  integer :: rank, total, stat

  call allfold_init(world)
  rank = allfold_rank(world)
  if (rank == 1) stop
  call allfold_allreduce(world, rank, total, 1, ALLFOLD_I32, ALLFOLD_SUM, stat)
  if (stat /= ALLFOLD_ERR_DIED) error stop "no death"
  flags = 5 + rank
  call allfold_agree(world, flags)
  if (flags /= 5) error stop "agree"
  call allfold_shrink(world, survivors)
  if (size(allfold_gone(survivors)) /= 1) error stop "count"
  if (any(allfold_gone(survivors) /= 1)) error stop "shrink"
  call allfold_regroup(survivors, [1, 0], reversed)
  if (allfold_rank(reversed) /= 1 - rank / 2) error stop "regroup"
  if (size(allfold_gone(reversed)) /= 0) error stop "none is gone"
  call allfold_finish(reversed)
  print '(a)', "passed"
end program
