"""The peers that only benchmarks time. cuBLAS and cuSPARSE are in `autoptx.measure`."""
