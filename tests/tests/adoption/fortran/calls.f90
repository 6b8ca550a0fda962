! Every call of the Fortran module, on three ranks.
program calls
  use allfold
  implicit none
  type(allfold_comm) :: comm
  integer :: rank

  call allfold_init(comm)
  rank = allfold_rank(comm)
  call check(allfold_size(comm) == 3, "size")
  call reductions
  call exact_sums
  call accumulators
  call allfold_finish(comm)
  call allfold_free(comm)
  call check(allfold_rank(comm) == -1, "free")
  print '(a)', "passed"

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: what
    if (.not. holds) error stop "failed: "//what
  end subroutine

  subroutine reductions
    integer :: mine(3), sums(3), table(2, 3), total, none(0), stat
    double precision :: pair(2)
    mine = [1, 10, 100] * (rank + 1)

    call allfold_allreduce(comm, rank, total, 1, ALLFOLD_I32, ALLFOLD_SUM, stat)
    call check(total == 3 .and. stat == ALLFOLD_OK, "scalars")
    table = rank
    call allfold_allreduce(comm, mine(3:1:-1), table(1, :), 3, ALLFOLD_I32, ALLFOLD_SUM)
    call check(all(table(1, :) == [600, 60, 6]) .and. all(table(2, :) == rank), "sections")
    call allfold_allreduce(comm, ALLFOLD_IN_PLACE, table(2, :), 3, ALLFOLD_I32, ALLFOLD_MAX)
    call check(all(table(2, :) == 2), "in place")
    pair = [abs(rank - 1), rank]
    call allfold_allreduce(comm, ALLFOLD_IN_PLACE, pair, 1, ALLFOLD_F64_F64, ALLFOLD_MINLOC)
    call check(all(pair == [0, 1]), "pairs")

    if (rank == 1) call allfold_reduce(comm, mine, sums, 3, ALLFOLD_I32, ALLFOLD_SUM, 1)
    if (rank /= 1) call allfold_reduce(comm, mine, none, 3, ALLFOLD_I32, ALLFOLD_SUM, 1)
    if (rank == 1) call check(all(sums == [6, 60, 600]), "reduce")
    call allfold_scan(comm, 1, total, 1, ALLFOLD_I32, ALLFOLD_SUM)
    call check(total == rank + 1, "scan")
    total = 0
    call allfold_exscan(comm, 1, total, 1, ALLFOLD_I32, ALLFOLD_SUM)
    call check(total == rank, "exscan")
    call allfold_reduce_scatter_block(comm, mine, total, 1, ALLFOLD_I32, ALLFOLD_SUM)
    call check(total == 6 * 10**rank, "reduce-scatter of equal blocks")
    sums = 0
    call allfold_reduce_scatter(comm, mine, sums(:rank), [0, 1, 2], ALLFOLD_I32, ALLFOLD_SUM)
    if (rank == 1) call check(all(sums == [6, 0, 0]), "reduce-scatter")
    if (rank == 2) call check(all(sums == [60, 600, 0]), "reduce-scatter")
  end subroutine

  subroutine exact_sums
    double precision :: field(0:11, 0:11), total
    real :: single
    ! The halo must not count.
    field = 1d200
    field(1:10, 1:10) = 0.5d0
    field(5, 5) = (1 - rank) * 1d300
    call allfold_exact_sum(comm, field(1:10, 1:10), 100, total)
    call check(total == 148.5d0, "sum")
    call allfold_exact_dot(comm, field(1:10, 5), spread(1d300, 1, 10), 10, total)
    call check(total == 13.5d0 * 1d300, "dot product")
    call allfold_exact_sum(comm, spread(1.5, 1, rank), rank, single)
    call check(single == 4.5, "sum of reals")
    call allfold_exact_dot(comm, [(1 - rank) * 1e30, 2.0], [1e30, 4.0], 2, single)
    call check(single == 24, "dot product of reals")
  end subroutine

  subroutine accumulators
    type(allfold_accumulator) :: sums(2), copy
    double precision :: totals(2)
    real :: single
    integer :: stat
    call allfold_accumulator_add(sums(1), [(1 - rank) * 1d300, 1d0], 2)
    call allfold_accumulator_add(sums(1), 0.5, 1)
    call allfold_accumulator_add_products(sums(2), [1d300, 2d0], [(1 - rank) * 1d300, 3d0], 2)
    call allfold_accumulator_add_products(sums(2), 2.0, 2.0, 1)
    call allfold_allreduce(comm, ALLFOLD_IN_PLACE, sums, 2, ALLFOLD_EXACT, ALLFOLD_SUM)
    call allfold_accumulator_round(sums, totals)
    call check(all(totals == [4.5d0, 30d0]), "accumulators")

    call allfold_accumulator_merge(copy, sums(2))
    call allfold_accumulator_subtract(copy, sums(1))
    call allfold_accumulator_round(copy, single)
    call check(single == 25.5, "merge and subtract")
    copy = allfold_accumulator()
    call allfold_accumulator_add_products(copy, [1d0], [1d0, 2d0], 2, stat)
    call check(stat == ALLFOLD_ERR_ARGUMENT, "code")
    call check(index(allfold_last_error(), "x has size 1") > 0, "message")
    call allfold_accumulator_round(copy, single)
    call check(single == 0, "emptying")
  end subroutine

end program
