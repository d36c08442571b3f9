<%namespace name="shared" file="runtime.mako"/>\
<%!
    from textwrap import wrap
%>\
## A line of free-form Fortran has at most 132 characters, and a name may take 63 of them.
<%def name="interface(function, arguments=(), result='integer(c_int)')">\
    ${result} function ${function}( &
% for line in wrap(", ".join(arguments), 120):
        ${line} &
% endfor
        ) bind(C, name="${function}")
      import
</%def>\
! ${banner}
!
! ${name}.h describes each function. Give device addresses and streams as type(c_ptr).
module ${name}
  use, intrinsic :: iso_c_binding, only: c_double, c_int, c_int64_t, c_ptr
  implicit none
  private :: c_double, c_int, c_int64_t, c_ptr

% for word, value, _ in shared.errors():
  integer(c_int), parameter :: ${name}_${word} = ${value}
% endfor
  integer(c_int), parameter :: ${name}_TUNED = 1
  integer(c_int), parameter :: ${name}_SIMILAR = 2
  integer(c_int), parameter :: ${name}_FALLBACK = 3

% for operator in operators:
%   for word, size in operator.constants.items():
  integer(c_int64_t), parameter :: ${name}_${operator.name}_${word} = ${size}
%   endfor
% endfor

  interface
% for function in ("init", "destroy"):
${interface(f"{name}_{function}")}\
    end function
% endfor
${interface(f"{name}_error_string", ["status"], "type(c_ptr)")}\
      integer(c_int), value :: status
    end function
% for operator in operators:

    ! ${shared.describe(operator, "    ! ")}
${interface(f"{name}_{operator.name}", [each.name for each in operator.parameters()])}\
%   for parameter in operator.parameters():
      ${parameter.fortran_type}, value :: ${parameter.name}
%   endfor
    end function
${interface(f"{name}_{operator.name}_origin", ["n", "origin"])}\
      integer(c_int64_t), value :: n
      integer(c_int), intent(out) :: origin
    end function
% endfor
  end interface
end module
