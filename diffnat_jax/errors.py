"""Errors that the user can fix, which the commands print without a traceback."""

from collections.abc import Collection


class UserError(ValueError):
    """Bad input. The message names the cause and the fix."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{what} is {value!r}; choose from {', '.join(choices)}.")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:400]
