! allfold for Fortran 2018: the reductions, exact sums and recovery of the C API, which allfold.h documents.
!
! Compile this file with the program, and link liballfold. Each subroutine that can fail ends in an optional `stat`,
! which gets ALLFOLD_OK or an error code. Without `stat`, an error stops the program with its message.
!
! SPDX-License-Identifier: MIT OR Apache-2.0

module allfold
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: allfold_init, allfold_finish, allfold_free, allfold_rank, allfold_size, allfold_last_error
  public :: allfold_allreduce, allfold_reduce, allfold_scan, allfold_exscan
  public :: allfold_reduce_scatter_block, allfold_reduce_scatter, allfold_exact_sum, allfold_exact_dot
  public :: allfold_accumulator_add, allfold_accumulator_add_products, allfold_accumulator_round
  public :: allfold_accumulator_merge, allfold_accumulator_subtract
  public :: allfold_agree, allfold_shrink, allfold_regroup, allfold_gone

  integer, parameter, public :: ALLFOLD_OK = 0, ALLFOLD_ERR_ARGUMENT = 1, ALLFOLD_ERR_SETTING = 2, &
    ALLFOLD_ERR_MISMATCH = 3, ALLFOLD_ERR_DIED = 4, ALLFOLD_ERR_LEFT = 5, ALLFOLD_ERR_PANICKED = 6, &
    ALLFOLD_ERR_ABANDONED = 7, ALLFOLD_ERR_ABORTED = 8, ALLFOLD_ERR_TIMED_OUT = 9, ALLFOLD_ERR_STARTUP = 10, &
    ALLFOLD_ERR_RESOURCES = 11, ALLFOLD_ERR_TRANSPORT = 12, ALLFOLD_ERR_EXCLUDED = 14

  ! Integers, reals and complex numbers by their bits in each part; logical(c_bool); and type(allfold_accumulator).
  integer, parameter, public :: ALLFOLD_I8 = 101, ALLFOLD_I16 = 102, ALLFOLD_I32 = 103, ALLFOLD_I64 = 104, &
    ALLFOLD_F32 = 111, ALLFOLD_F64 = 112, ALLFOLD_C32 = 113, ALLFOLD_C64 = 114, ALLFOLD_BOOL = 115, &
    ALLFOLD_EXACT = 201
  ! A value and its index, as in MPI_2INTEGER, MPI_2REAL and MPI_2DOUBLE_PRECISION.
  integer, parameter, public :: ALLFOLD_I32_I32 = 118, ALLFOLD_I64_I64 = 131, ALLFOLD_F32_F32 = 140, &
    ALLFOLD_F64_F64 = 141

  integer, parameter, public :: ALLFOLD_SUM = 301, ALLFOLD_PROD = 302, ALLFOLD_MIN = 303, ALLFOLD_MAX = 304, &
    ALLFOLD_AVG = 305, ALLFOLD_ABSMIN = 306, ALLFOLD_ABSMAX = 307, ALLFOLD_LAND = 308, ALLFOLD_LOR = 309, &
    ALLFOLD_LXOR = 310, ALLFOLD_BAND = 311, ALLFOLD_BOR = 312, ALLFOLD_BXOR = 313, ALLFOLD_MINLOC = 314, &
    ALLFOLD_MAXLOC = 315

  ! As a reduction's input, it says that the input is in the output.
  integer, target, protected, public :: ALLFOLD_IN_PLACE

  ! `handle` is C's allfold_comm *.
  type, bind(C), public :: allfold_comm
    type(c_ptr) :: handle = c_null_ptr
  end type

  ! An accumulator starts as the empty sum, and `sum = allfold_accumulator()` empties it again.
  type, bind(C), public :: allfold_accumulator
    integer(c_int64_t) :: opaque(68) = 0
  end type

  ! These take real(c_double) or real(c_float), and their terms may be scalars or arrays of any rank.
  interface allfold_exact_sum
    module procedure exact_sum_f64, exact_sum_f32
  end interface
  interface allfold_exact_dot
    module procedure exact_dot_f64, exact_dot_f32
  end interface
  interface allfold_accumulator_add
    module procedure add_f64, add_f32
  end interface
  interface allfold_accumulator_add_products
    module procedure add_products_f64, add_products_f32
  end interface
  interface allfold_accumulator_round
    module procedure round_f64, round_f32
  end interface

  abstract interface
    integer(c_int) function c_query(comm) bind(C)
      import
      type(c_ptr), value :: comm
    end function
    integer(c_int) function c_reduction(comm, input, output, count, type, op) bind(C)
      import
      type(c_ptr), value :: comm, input, output
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op
    end function
    integer(c_int) function c_sum(comm, x, count, result) bind(C)
      import
      type(c_ptr), value :: comm, x, result
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_dot(comm, x, y, count, result) bind(C)
      import
      type(c_ptr), value :: comm, x, y, result
      integer(c_size_t), value :: count
    end function
    integer(c_int) function c_combination(sum, other) bind(C)
      import
      type(allfold_accumulator), intent(inout) :: sum
      type(allfold_accumulator), intent(in) :: other
    end function
  end interface

  procedure(c_query), bind(C, name="allfold_rank") :: c_rank
  procedure(c_query), bind(C, name="allfold_size") :: c_size
  procedure(c_query), bind(C, name="allfold_finish") :: c_finish
  procedure(c_reduction), bind(C, name="allfold_allreduce") :: c_allreduce
  procedure(c_reduction), bind(C, name="allfold_scan") :: c_scan
  procedure(c_reduction), bind(C, name="allfold_exscan") :: c_exscan
  procedure(c_reduction), bind(C, name="allfold_reduce_scatter_block") :: c_reduce_scatter_block
  procedure(c_sum), bind(C, name="allfold_exact_sum") :: c_sum_f64
  procedure(c_sum), bind(C, name="allfold_exact_sum_f32") :: c_sum_f32
  procedure(c_dot), bind(C, name="allfold_exact_dot") :: c_dot_f64
  procedure(c_dot), bind(C, name="allfold_exact_dot_f32") :: c_dot_f32
  procedure(c_combination), bind(C, name="allfold_accumulator_merge") :: c_merge
  procedure(c_combination), bind(C, name="allfold_accumulator_subtract") :: c_subtract

  interface
    integer(c_int) function c_init(comm) bind(C, name="allfold_init")
      import
      type(c_ptr), intent(out) :: comm
    end function
    subroutine c_free(comm) bind(C, name="allfold_free")
      import
      type(c_ptr), value :: comm
    end subroutine
    integer(c_int) function c_reduce(comm, input, output, count, type, op, root) bind(C, name="allfold_reduce")
      import
      type(c_ptr), value :: comm, input, output
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op, root
    end function
    integer(c_int) function c_reduce_scatter(comm, input, output, counts, type, op) &
      bind(C, name="allfold_reduce_scatter")
      import
      type(c_ptr), value :: comm, input, output
      integer(c_size_t), intent(in) :: counts(*)
      integer(c_int), value :: type, op
    end function
    integer(c_int) function c_add(sum, x, count, type) bind(C, name="allfold_accumulator_add")
      import
      type(allfold_accumulator), intent(inout) :: sum
      type(c_ptr), value :: x
      integer(c_size_t), value :: count
      integer(c_int), value :: type
    end function
    integer(c_int) function c_add_products(sum, x, y, count, type) bind(C, name="allfold_accumulator_add_products")
      import
      type(allfold_accumulator), intent(inout) :: sum
      type(c_ptr), value :: x, y
      integer(c_size_t), value :: count
      integer(c_int), value :: type
    end function
    integer(c_int) function c_round(sum, result, type) bind(C, name="allfold_accumulator_round")
      import
      type(allfold_accumulator), intent(in) :: sum
      type(c_ptr), value :: result
      integer(c_int), value :: type
    end function
    integer(c_int) function c_reject(comm, call, problem) bind(C, name="allfold_reject")
      import
      type(c_ptr), value :: comm
      character(kind=c_char), intent(in) :: call(*), problem(*)
    end function
    integer(c_int) function c_agree(comm, flags) bind(C, name="allfold_agree")
      import
      type(c_ptr), value :: comm
      integer(c_int64_t), intent(inout) :: flags
    end function
    integer(c_int) function c_shrink(comm, survivors) bind(C, name="allfold_shrink")
      import
      type(c_ptr), value :: comm
      type(c_ptr), intent(out) :: survivors
    end function
    integer(c_int) function c_regroup(comm, ranks, count, group) bind(C, name="allfold_regroup")
      import
      type(c_ptr), value :: comm
      integer(c_int), intent(in) :: ranks(*)
      integer(c_size_t), value :: count
      type(c_ptr), intent(out) :: group
    end function
    integer(c_size_t) function c_gone(comm, ranks, capacity) bind(C, name="allfold_gone")
      import
      type(c_ptr), value :: comm
      integer(c_int), intent(out) :: ranks(*)
      integer(c_size_t), value :: capacity
    end function
    type(c_ptr) function c_last_error() bind(C, name="allfold_last_error")
      import
    end function
    integer(c_size_t) function c_strlen(string) bind(C, name="strlen")
      import
      type(c_ptr), value :: string
    end function
  end interface

contains

  subroutine allfold_init(comm, stat)
    type(allfold_comm), intent(out) :: comm
    integer, optional, intent(out) :: stat
    call report(c_init(comm%handle), stat)
  end subroutine

  subroutine allfold_finish(comm, stat)
    type(allfold_comm), intent(in) :: comm
    integer, optional, intent(out) :: stat
    call report(c_finish(comm%handle), stat)
  end subroutine

  subroutine allfold_free(comm)
    type(allfold_comm), intent(inout) :: comm
    call c_free(comm%handle)
    comm%handle = c_null_ptr
  end subroutine

  ! Ranks count from 0.
  integer function allfold_rank(comm)
    type(allfold_comm), intent(in) :: comm
    allfold_rank = c_rank(comm%handle)
  end function

  integer function allfold_size(comm)
    type(allfold_comm), intent(in) :: comm
    allfold_size = c_size(comm%handle)
  end function

  function allfold_last_error() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: characters(:)
    call c_f_pointer(c_last_error(), characters, [c_strlen(c_last_error())])
    allocate (character(len=size(characters)) :: message)
    message = transfer(characters, message)
  end function

  subroutine allfold_agree(comm, flags, stat)
    type(allfold_comm), intent(in) :: comm
    integer(c_int64_t), intent(inout) :: flags
    integer, optional, intent(out) :: stat
    call report(c_agree(comm%handle, flags), stat)
  end subroutine

  subroutine allfold_shrink(comm, survivors, stat)
    type(allfold_comm), intent(in) :: comm
    type(allfold_comm), intent(out) :: survivors
    integer, optional, intent(out) :: stat
    call report(c_shrink(comm%handle, survivors%handle), stat)
  end subroutine

  subroutine allfold_regroup(comm, ranks, group, stat)
    type(allfold_comm), intent(in) :: comm
    integer, intent(in) :: ranks(:)
    type(allfold_comm), intent(out) :: group
    integer, optional, intent(out) :: stat
    call report(c_regroup(comm%handle, int(ranks, c_int), size(ranks, kind=c_size_t), group%handle), stat)
  end subroutine

  function allfold_gone(comm) result(ranks)
    type(allfold_comm), intent(in) :: comm
    integer(c_int), allocatable :: ranks(:)
    integer(c_int) :: none(1)
    integer(c_size_t) :: count
    count = c_gone(comm%handle, none, wide(0))
    allocate (ranks(count))
    count = c_gone(comm%handle, ranks, count)
  end function

  subroutine allfold_allreduce(comm, input, output, count, type, op, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: count, type, op
    integer, optional, intent(out) :: stat
    if (.not. fits(comm, "allreduce", input, output, [count], count, stat)) return
    call report(c_allreduce(comm%handle, source(input, output), address(output), wide(count), type, op), stat)
  end subroutine

  subroutine allfold_reduce(comm, input, output, count, type, op, root, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: count, type, op, root
    integer, optional, intent(out) :: stat
    if (.not. fits(comm, "reduce", input, output, [count], merge(count, 0, allfold_rank(comm) == root), stat)) return
    call report(c_reduce(comm%handle, source(input, output), address(output), wide(count), type, op, root), stat)
  end subroutine

  subroutine allfold_scan(comm, input, output, count, type, op, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: count, type, op
    integer, optional, intent(out) :: stat
    if (.not. fits(comm, "scan", input, output, [count], count, stat)) return
    call report(c_scan(comm%handle, source(input, output), address(output), wide(count), type, op), stat)
  end subroutine

  subroutine allfold_exscan(comm, input, output, count, type, op, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: count, type, op
    integer, optional, intent(out) :: stat
    if (.not. fits(comm, "exscan", input, output, [count], merge(0, count, allfold_rank(comm) == 0), stat)) return
    call report(c_exscan(comm%handle, source(input, output), address(output), wide(count), type, op), stat)
  end subroutine

  subroutine allfold_reduce_scatter_block(comm, input, output, count, type, op, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: count, type, op
    integer, optional, intent(out) :: stat
    if (.not. fits(comm, "reduce-scatter", input, output, spread(count, 1, max(allfold_size(comm), 0)), count, stat)) return
    call report(c_reduce_scatter_block(comm%handle, source(input, output), address(output), wide(count), type, op), stat)
  end subroutine

  ! Rank x gets counts(x + 1) elements.
  subroutine allfold_reduce_scatter(comm, input, output, counts, type, op, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), contiguous, target, intent(in) :: input(..)
    type(*), contiguous, target, intent(inout) :: output(..)
    integer, intent(in) :: counts(:), type, op
    integer, optional, intent(out) :: stat
    if (size(counts) /= allfold_size(comm)) then
      call reject(comm, "reduce-scatter", "there must be one count for each rank", stat)
    else if (fits(comm, "reduce-scatter", input, output, counts, counts(allfold_rank(comm) + 1), stat)) then
      call report(c_reduce_scatter(comm%handle, source(input, output), address(output), wide(counts), type, op), stat)
    end if
  end subroutine

  subroutine exact_sum_f64(comm, x, count, result, stat)
    type(allfold_comm), intent(in) :: comm
    real(c_double), contiguous, target, intent(in) :: x(..)
    integer, intent(in) :: count
    real(c_double), target, intent(out) :: result
    integer, optional, intent(out) :: stat
    if (.not. has_terms(comm, x, x, count, stat)) return
    call report(c_sum_f64(comm%handle, address(x), wide(count), c_loc(result)), stat)
  end subroutine

  subroutine exact_sum_f32(comm, x, count, result, stat)
    type(allfold_comm), intent(in) :: comm
    real(c_float), contiguous, target, intent(in) :: x(..)
    integer, intent(in) :: count
    real(c_float), target, intent(out) :: result
    integer, optional, intent(out) :: stat
    if (.not. has_terms(comm, x, x, count, stat)) return
    call report(c_sum_f32(comm%handle, address(x), wide(count), c_loc(result)), stat)
  end subroutine

  subroutine exact_dot_f64(comm, x, y, count, result, stat)
    type(allfold_comm), intent(in) :: comm
    real(c_double), contiguous, target, intent(in) :: x(..), y(..)
    integer, intent(in) :: count
    real(c_double), target, intent(out) :: result
    integer, optional, intent(out) :: stat
    if (.not. has_terms(comm, x, y, count, stat)) return
    call report(c_dot_f64(comm%handle, address(x), address(y), wide(count), c_loc(result)), stat)
  end subroutine

  subroutine exact_dot_f32(comm, x, y, count, result, stat)
    type(allfold_comm), intent(in) :: comm
    real(c_float), contiguous, target, intent(in) :: x(..), y(..)
    integer, intent(in) :: count
    real(c_float), target, intent(out) :: result
    integer, optional, intent(out) :: stat
    if (.not. has_terms(comm, x, y, count, stat)) return
    call report(c_dot_f32(comm%handle, address(x), address(y), wide(count), c_loc(result)), stat)
  end subroutine

  subroutine add_f64(sum, x, count, stat)
    type(allfold_accumulator), intent(inout) :: sum
    real(c_double), contiguous, target, intent(in) :: x(..)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    if (.not. has_terms(allfold_comm(), x, x, count, stat)) return
    call report(c_add(sum, address(x), wide(count), ALLFOLD_F64), stat)
  end subroutine

  subroutine add_f32(sum, x, count, stat)
    type(allfold_accumulator), intent(inout) :: sum
    real(c_float), contiguous, target, intent(in) :: x(..)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    if (.not. has_terms(allfold_comm(), x, x, count, stat)) return
    call report(c_add(sum, address(x), wide(count), ALLFOLD_F32), stat)
  end subroutine

  subroutine add_products_f64(sum, x, y, count, stat)
    type(allfold_accumulator), intent(inout) :: sum
    real(c_double), contiguous, target, intent(in) :: x(..), y(..)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    if (.not. has_terms(allfold_comm(), x, y, count, stat)) return
    call report(c_add_products(sum, address(x), address(y), wide(count), ALLFOLD_F64), stat)
  end subroutine

  subroutine add_products_f32(sum, x, y, count, stat)
    type(allfold_accumulator), intent(inout) :: sum
    real(c_float), contiguous, target, intent(in) :: x(..), y(..)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    if (.not. has_terms(allfold_comm(), x, y, count, stat)) return
    call report(c_add_products(sum, address(x), address(y), wide(count), ALLFOLD_F32), stat)
  end subroutine

  impure elemental subroutine allfold_accumulator_merge(sum, other)
    type(allfold_accumulator), intent(inout) :: sum
    type(allfold_accumulator), intent(in) :: other
    call report(c_merge(sum, other))
  end subroutine

  impure elemental subroutine allfold_accumulator_subtract(sum, other)
    type(allfold_accumulator), intent(inout) :: sum
    type(allfold_accumulator), intent(in) :: other
    call report(c_subtract(sum, other))
  end subroutine

  impure elemental subroutine round_f64(sum, result)
    type(allfold_accumulator), intent(in) :: sum
    real(c_double), target, intent(out) :: result
    call report(c_round(sum, c_loc(result), ALLFOLD_F64))
  end subroutine

  impure elemental subroutine round_f32(sum, result)
    type(allfold_accumulator), intent(in) :: sum
    real(c_float), target, intent(out) :: result
    call report(c_round(sum, c_loc(result), ALLFOLD_F32))
  end subroutine

  subroutine report(code, stat)
    integer(c_int), intent(in) :: code
    integer, optional, intent(out) :: stat
    if (present(stat)) then
      stat = code
    else if (code /= ALLFOLD_OK) then
      error stop "allfold: "//allfold_last_error()
    end if
  end subroutine

  subroutine reject(comm, call, problem, stat)
    type(allfold_comm), intent(in) :: comm
    character(len=*), intent(in) :: call, problem
    integer, optional, intent(out) :: stat
    call report(c_reject(comm%handle, call//c_null_char, problem//c_null_char), stat)
  end subroutine

  ! Whether the arrays hold a reduction's input, which has these blocks, and its result. If not, the call is rejected.
  logical function fits(comm, call, input, output, blocks, written, stat)
    type(allfold_comm), intent(in) :: comm
    character(len=*), intent(in) :: call
    type(*), target, intent(in) :: input(..), output(..)
    integer, intent(in) :: blocks(:), written
    integer, optional, intent(out) :: stat
    integer(c_size_t) :: total
    total = merge(wide(-1), sum(wide(blocks)), any(blocks < 0))
    if (is_in_place(input)) then
      fits = holds(comm, call, "output", length(output), total, stat)
    else
      fits = holds(comm, call, "input", length(input), total, stat)
      if (fits) fits = holds(comm, call, "output", length(output), wide(written), stat)
    end if
  end function

  ! An assumed-size array has a negative length, and is trusted. With gfortran so has an empty expression, which is
  ! why every call takes a count.
  logical function holds(comm, call, name, actual, needed, stat)
    type(allfold_comm), intent(in) :: comm
    character(len=*), intent(in) :: call, name
    integer(c_size_t), intent(in) :: actual, needed
    integer, optional, intent(out) :: stat
    character(len=100) :: problem
    holds = needed >= 0 .and. (actual < 0 .or. actual >= needed)
    if (holds) return
    write (problem, '(3a, i0, a, i0)') "the ", name, " has size ", actual, ", but must have at least ", needed
    if (needed < 0) problem = "a count is negative"
    call reject(comm, call, trim(problem), stat)
  end function

  ! Whether both factors have `count` values. If not, the call is rejected.
  logical function has_terms(comm, x, y, count, stat)
    type(allfold_comm), intent(in) :: comm
    type(*), intent(in) :: x(..), y(..)
    integer, intent(in) :: count
    integer, optional, intent(out) :: stat
    has_terms = holds(comm, "an exact sum", "array x", length(x), wide(count), stat)
    if (has_terms) has_terms = holds(comm, "an exact dot product", "array y", length(y), wide(count), stat)
  end function

  logical function is_in_place(input)
    type(*), target, intent(in) :: input(..)
    is_in_place = c_associated(address(input), c_loc(ALLFOLD_IN_PLACE))
  end function

  ! In C, a call is in place if its input is its output.
  type(c_ptr) function source(input, output)
    type(*), target, intent(in) :: input(..), output(..)
    source = address(input)
    if (is_in_place(input)) source = address(output)
  end function

  type(c_ptr) function address(array)
    type(*), target, intent(in) :: array(..)
    address = c_null_ptr
    if (length(array) /= 0) address = c_loc(array)
  end function

  integer(c_size_t) function length(array)
    type(*), intent(in) :: array(..)
    length = size(array, kind=c_size_t)
  end function

  elemental integer(c_size_t) function wide(count)
    integer, intent(in) :: count
    wide = count
  end function

end module
