"""The names that a header or a library declares, which C, Fortran and CMake must all accept."""

import re
from collections.abc import Iterable

from autoptx.errors import UsageError

# The results of the functions, from -1 down, and their messages. Programs rely on this order.
ERRORS = {
    "NOT_INITIALISED": "init was not called in the current context",
    "NO_KERNEL": "there is no kernel for the current device",
    "BAD_ARGUMENT": "a pointer is null or misaligned, or a size is out of bounds",
    "NO_DRIVER": "libcuda.so.1 cannot be opened",
    "OPERANDS_OVERLAP": "C shares memory with B, or with another matrix of C",
    "KERNEL_SPILLS": "the driver compiled the kernel with spills, so it may be wrong: tune here",
}

_FORTRAN_NAME_LENGTH = 63  # from Fortran 2003 on
# What follows the library's name in its own functions and constants, and an operator's in its.
_OF_LIBRARY = (
    "init",
    "destroy",
    "error_string",
    "H_INCLUDED",
    "TUNED",
    "SIMILAR",
    "FALLBACK",
    *ERRORS,
)
_OF_OPERATOR = "", "_origin"
# What the Fortran module names besides, and a short library name could repeat.
_OF_FORTRAN = "c_int", "c_int64_t", "c_double", "c_ptr", "stride_b", "stride_c", "iso_c_binding"
_TARGETS_OF_CMAKE = "all", "clean", "help", "install", "preinstall", "edit_cache", "rebuild_cache"
_HOW_TO_RENAME = 'Rename a file, or give its job a name = "..." in a job file'


def operator_name(text: str) -> str:
    """The part of a function's name that stands for a job or a file: `p3_hex` for `p3-hex`."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    if not name:
        raise UsageError(f"{text!r} has no letter or digit to name a function by. {_HOW_TO_RENAME}")
    return name


def check_prefix(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(
            f"the name {name!r} cannot start a C function's: begin with a letter, "
            "and use only letters, digits and _"
        )


def check_library_names(library: str, operators: Iterable[tuple[str, str, Iterable[str]]]) -> None:
    """Refuse names that clash or are too long. An operator is a name, a label and its constants."""
    check_prefix(library)
    if library in _TARGETS_OF_CMAKE:
        raise UsageError(f"CMake has a target {library} of its own: choose another --name")
    declared = [(f"{library}_{word}", "the library itself") for word in _OF_LIBRARY]
    for name, label, constants in operators:
        endings = *_OF_OPERATOR, *(f"_{word}" for word in constants)
        declared += [(f"{library}_{name}{ending}", label) for ending in endings]
    owners = {name: (name, "the Fortran module") for name in _OF_FORTRAN}
    for name, owner in declared:
        if len(name) > _FORTRAN_NAME_LENGTH:
            raise UsageError(
                f"{owner} needs the name {name}, of {len(name)} characters, but Fortran allows "
                f"{_FORTRAN_NAME_LENGTH}. {_HOW_TO_RENAME}, or shorten --name"
            )
        if name.lower() in owners:
            other, first = owners[name.lower()]
            how = name if name == other else f"{other} and {name}, which are one name in Fortran"
            raise UsageError(f"{first} and {owner} clash: they need {how}. {_HOW_TO_RENAME}")
        owners[name.lower()] = name, owner
