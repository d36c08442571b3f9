! Takes each element's values to its faces, adds the transpose's product back, and prints the sum.
program solver
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use ops
  implicit none

  ! A real solver has its context and its memory from OpenACC, OpenMP or CUDA Fortran.
  interface
    integer(c_int) function cuda_init(flags) bind(C, name="cuInit")
      import
      integer(c_int), value :: flags
    end function
    integer(c_int) function primary_context(context, device) bind(C, name="cuDevicePrimaryCtxRetain")
      import
      type(c_ptr), intent(out) :: context
      integer(c_int), value :: device
    end function
    integer(c_int) function make_current(context) bind(C, name="cuCtxSetCurrent")
      import
      type(c_ptr), value :: context
    end function
    integer(c_int) function device_allocate(address, bytes) bind(C, name="cuMemAlloc_v2")
      import
      type(c_ptr), intent(out) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function to_device(device, host, bytes) bind(C, name="cuMemcpyHtoD_v2")
      import
      type(c_ptr), value :: device
      real(c_double), intent(in) :: host(*)
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function to_host(host, device, bytes) bind(C, name="cuMemcpyDtoH_v2")
      import
      real(c_double), intent(inout) :: host(*)
      type(c_ptr), value :: device
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function device_free(address) bind(C, name="cuMemFree_v2")
      import
      type(c_ptr), value :: address
    end function
  end interface

  integer(c_int64_t), parameter :: elements = 10000
  integer(c_int64_t), parameter :: points = ops_to_faces_K, face_points = ops_to_faces_M
  real(c_double), allocatable :: host(:, :)
  type(c_ptr) :: context, u, faces
  integer(c_int64_t) :: point, element
  integer(c_int) :: origin

  allocate (host(points, elements))
  do concurrent (point = 1:points, element = 1:elements)
    host(point, element) = real(point + points*(element - 1), c_double)
  end do

  call check(cuda_init(0))
  call check(primary_context(context, 0))
  call check(make_current(context))
  call check(device_allocate(u, 8*points*elements))
  call check(device_allocate(faces, 8*face_points*elements))
  call check(to_device(u, host, 8*points*elements))

  call check(ops_init())
  call check(ops_to_faces_origin(elements, origin))
  call check(ops_to_faces(u, faces, elements, points, face_points, c_null_ptr))
  call check(ops_from_faces(faces, u, elements, face_points, points, c_null_ptr))
  call check(to_host(host, u, 8*points*elements))
  call check(ops_destroy())
  call check(device_free(u))
  call check(device_free(faces))

  print "(2a, es22.15)", trim(merge("Untuned", "Tuned  ", origin == ops_FALLBACK)), &
    " kernels give the sum", sum(host)

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status == 0) return
    write (error_unit, "(a, i0)") "a call gave ", status
    error stop 1
  end subroutine

end program
