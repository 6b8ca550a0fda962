! Starting allfold from an MPI communicator, as allfold_mpi.h does in C. Compile this file after allfold.f90, with the
! program's own MPI.
!
! SPDX-License-Identifier: MIT OR Apache-2.0

module allfold_mpi
  use, intrinsic :: iso_c_binding
  use allfold, only: allfold_comm, allfold_last_error, ALLFOLD_OK
  use mpi
  implicit none
  private
  public :: allfold_init_mpi

  type, bind(C) :: allfold_startup
    integer(c_int) :: rank, size
    type(c_funptr) :: exchange, while_waiting
    type(c_ptr) :: context
    type(c_ptr) :: settings = c_null_ptr
    integer(c_int) :: read_environment = 1
    type(c_ptr) :: reserved(8) = c_null_ptr
  end type

  interface
    integer(c_int) function c_connect(startup, comm) bind(C, name="allfold_connect")
      import
      type(allfold_startup), intent(in) :: startup
      type(c_ptr), intent(out) :: comm
    end function
    integer(c_int) function c_reject(comm, call, problem) bind(C, name="allfold_reject")
      import
      type(c_ptr), value :: comm
      character(kind=c_char), intent(in) :: call(*), problem(*)
    end function
  end interface

contains

  ! Makes a communicator of the ranks of an MPI communicator, in their order. All of them call this together.
  ! With mpi_f08, pass the communicator's MPI_VAL.
  subroutine allfold_init_mpi(handle, comm, stat)
    integer, intent(in) :: handle
    type(allfold_comm), intent(out) :: comm
    integer, optional, intent(out) :: stat
    character(len=*), parameter :: name = "allfold_init_mpi"//c_null_char
    integer, target :: context
    integer :: code, rank, size

    if (.not. is_running()) then
      code = c_reject(c_null_ptr, name, "MPI is not running"//c_null_char)
    else if (.not. is_intra(handle)) then
      code = c_reject(c_null_ptr, name, "it needs an intracommunicator"//c_null_char)
    else
      call MPI_Comm_rank(handle, rank, code)
      call MPI_Comm_size(handle, size, code)
      context = handle
      code = c_connect(allfold_startup(rank, size, c_funloc(exchange), c_funloc(progress), c_loc(context)), comm%handle)
    end if
    if (present(stat)) then
      stat = code
    else if (code /= ALLFOLD_OK) then
      error stop "allfold: "//allfold_last_error()
    end if
  end subroutine

  recursive logical function is_running()
    logical :: has_begun, has_ended
    integer :: code
    call MPI_Initialized(has_begun, code)
    call MPI_Finalized(has_ended, code)
    is_running = has_begun .and. .not. has_ended
  end function

  logical function is_intra(handle)
    integer, intent(in) :: handle
    logical :: is_inter
    integer :: code
    is_intra = .false.
    if (handle == MPI_COMM_NULL) return
    call MPI_Comm_test_inter(handle, is_inter, code)
    if (code == MPI_SUCCESS) is_intra = .not. is_inter
  end function

  integer(c_int) function exchange(mine, all, bytes, context) bind(C, name="allfold_mpi_exchange_")
    integer(c_int8_t), intent(in) :: mine(*)
    integer(c_int8_t), intent(out) :: all(*)
    integer(c_size_t), value :: bytes
    type(c_ptr), value :: context
    integer, pointer :: handle
    integer :: code
    call c_f_pointer(context, handle)
    call MPI_Allgather(mine, int(bytes), MPI_BYTE, all, int(bytes), MPI_BYTE, handle, code)
    exchange = code
  end function

  ! A peer may be waiting for one of this rank's MPI messages. A probe advances them if it finds no message.
  recursive subroutine progress(context) bind(C, name="allfold_mpi_progress_")
    type(c_ptr), value :: context
    logical :: is_main, found
    integer :: code, level, tag
    ! The context is not needed. This line keeps compilers from warning of that.
    if (c_associated(context)) continue
    if (.not. is_running()) return
    call MPI_Query_thread(level, code)
    call MPI_Is_thread_main(is_main, code)
    if (.not. is_main .and. level /= MPI_THREAD_MULTIPLE) return
    do tag = 32767, 0, -1
      call MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, found, MPI_STATUS_IGNORE, code)
      if (.not. found) exit
    end do
  end subroutine

end module
