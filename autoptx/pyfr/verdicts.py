"""Remembers trials from one start to the next, beside the kernels that PyFR has compiled."""

import hashlib
import json

from pyfr.cache import ObjectCache

from autoptx.pyfr.trial import Verdict
from autoptx.version import __version__


class Verdicts:
    """Each is a small file that appears whole, so any number of ranks may share the folder.

    If it `forgets`, it recalls nothing, and so replaces what was known.
    """

    def __init__(self, forgets: bool) -> None:
        self._forgets = forgets
        try:
            self._files = ObjectCache("autoptx")
        except OSError:  # a home that cannot be written to costs only time
            self._files = None

    def recall(self, facts: object) -> Verdict | None:
        if self._forgets or not self._files:
            return None
        try:
            flaw, fused, apart = json.loads(self._files.get_bytes(_name(facts)))
            return Verdict(str(flaw), float(fused), float(apart))
        except (TypeError, ValueError):  # there is none, or it is damaged
            return None

    def keep(self, facts: object, verdict: Verdict) -> None:
        if self._files:
            self._files.set_with_bytes(_name(facts), json.dumps(verdict).encode())


def _name(facts: object) -> str:
    return hashlib.sha256(repr((__version__, facts)).encode()).hexdigest()
