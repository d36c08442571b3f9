"""Says what is lost for want of a newer assembler."""

from autoptx.assembler.ptxas import SPARSE_MMA_RELEASE, dotted, find_ptxas, how_to_install, sm_of

_SPARSE_MMA_SM = 80


def lost_families(driver_version: int | None, arch: str | None) -> tuple[str, ...]:
    """The families that neither a ptxas nor the driver's own compiler is new enough for."""
    ptxas = find_ptxas(driver_version, arch)
    driver = divmod((driver_version or 0) // 10, 100)
    newest = max(driver, ptxas.version) if ptxas else driver
    return ("mma-sp",) if _has_sparse_mma(arch) and newest < SPARSE_MMA_RELEASE else ()


def ptxas_advice(driver_version: int | None, arch: str | None) -> str:
    """What is lost for want of a better ptxas, and what to install. Empty if nothing is."""
    ptxas, losses = find_ptxas(driver_version, arch), []
    needs = f"the mma-sp family needs CUDA {dotted(SPARSE_MMA_RELEASE)} or later"
    if not ptxas:
        losses.append(
            f"No suitable ptxas was found{f' for {arch}' if arch else ''}, so tuning uses the "
            "driver's much slower compiler, and `emit` cannot choose an untuned kernel."
        )
        if driver_version and lost_families(driver_version, arch):
            losses.append(f"The driver is too old as well: {needs}, and is left out.")
    elif lost_families(driver_version, arch):
        losses.append(f"{ptxas} is too old: {needs}, and is left out.")
    elif _has_sparse_mma(arch) and ptxas.version < SPARSE_MMA_RELEASE:
        losses.append(f"{ptxas} is too old: {needs}, so the driver's slower compiler builds it.")
    return " ".join([*losses, how_to_install(driver_version, arch)]) if losses else ""


def _has_sparse_mma(arch: str | None) -> bool:
    return arch is None or sm_of(arch) >= _SPARSE_MMA_SM
