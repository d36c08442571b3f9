"""The failures of a lookup, and the base class of all that autoptx raises."""


class AutoptxError(Exception):
    """A failure whose message is meant for the user."""

    exit_status = 1


class CacheError(AutoptxError):
    """A cache that cannot be used: damaged, foreign, too new, locked, or on a full disk."""


class DiskFull(CacheError):
    """A write for which the disk, or the user's quota, has no room."""


class Overtaken(CacheError):
    """A read or write that another writer may have cut off, so that a second try can succeed."""


class Damage(CacheError):
    """A row of the cache `name` that is missing or wrong. The other entries may be sound."""

    def __init__(self, fault: str, name: str = "") -> None:
        super().__init__(fault, name)
        self.fault, self.name = fault, name

    def __str__(self) -> str:
        return (
            f"{self.name or 'the cache'} is damaged: {self.fault}. Run `autoptx cache prune "
            "--damaged` on it to remove the entries that are affected, and tune those again"
        )


class RequestError(AutoptxError, ValueError):
    """A request that makes no sense, or that does not say which GPU it means."""

    exit_status = 2


class Miss(AutoptxError, LookupError):
    """The cache has no kernel for a request: `reason` says why, and `command` mends it."""

    exit_status = 3

    def __init__(self, reason: str, command: str = "") -> None:
        super().__init__(f"{reason}; run: {command}" if command else reason)
        self.reason, self.command = reason, command
