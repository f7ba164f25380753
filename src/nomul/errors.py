"""The exceptions that nomul raises. The command line prints each as one line."""


class NomulError(ValueError):
    """The input is invalid. The message names the cause."""

    exit_code = 2


class CheckFailedError(NomulError):
    """The input is valid, but a check failed or a constraint was not satisfied."""

    exit_code = 1


class MissingToolError(NomulError):
    """A program or package is not installed. The message says how to install it."""


def require(condition: object, message: str) -> None:
    """Raise `NomulError(message)` if `condition` is false."""
    if not condition:
        raise NomulError(message)
