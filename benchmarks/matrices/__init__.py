"""The matrices that benchmarks and tests build for themselves."""
