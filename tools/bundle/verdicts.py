"""How a check ends: it returns what it found, fails with RuntimeError, or is not run."""


class NotRun(Exception):
    pass


def require(holds: bool, what: str) -> str:
    if not holds:
        raise RuntimeError(what)
    return what


def unavailable(reason: str) -> str:
    raise NotRun(reason)
