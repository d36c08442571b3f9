"""Which stored entries no longer serve, and why. They stay until `tune` replaces them."""

from autoptx.lookup.entries import StoredEntry, read_facts

INACCURATE = "it is an old 3xTF32 kernel, which is less accurate than FP32"
SPREADS_NAN = "it is an old kernel that may spread a NaN in B to rows of C that do not use it"

# From this generator on, an entry of C is finite if the entries of B that it depends on are.
FIRST_FINITE_GENERATOR = 3

# Before it, only these candidates skipped every zero of A, and not in their compact form, whose
# steps are padded. Tensor cores multiply whole tiles, and factors may mix mirrored points.
_SKIP_ZEROS = "fma-", "packed-fma-", "rows-fma-"


def why_withdrawn(entry: StoredEntry) -> str:
    """The reason, or "" if it serves."""
    if entry.generator >= FIRST_FINITE_GENERATOR:
        return ""
    facts = read_facts(entry.kernel, entry.generator)
    if facts["arithmetic"] == "3xtf32" and entry.generator == 1:
        return INACCURATE
    skips_zeros = facts["candidate"].startswith(_SKIP_ZEROS) and "compact" not in facts["candidate"]
    is_sparse = 4 * entry.nnz < entry.m * entry.k  # a fuller A may behave as a dense product does
    if is_sparse and facts["arithmetic"] != "integer" and not skips_zeros:
        return SPREADS_NAN
    return ""
