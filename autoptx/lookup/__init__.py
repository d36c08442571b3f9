"""Finds tuned kernels in an autoptx cache, with nothing but the standard library.

    kernel = open_cache("kernels.sqlite").find(a, n=50_000, dtype="f64", beta=0)

The modules of `autoptx.lookup` are also joined into one file, the reader, which works when it is
copied alone into a solver. So they import each other only as `from autoptx.lookup.x import name`,
and no two define the same name. To keep a solver's start short, a hit imports neither `typing` nor
`json`, which together take longer than all the other imports.
"""
