"""The exceptions that callers are meant to catch."""

import re


class FewShotError(Exception):
    """A problem that the user can mend. The message is one sentence, fit to show as it is."""


class Cancelled(FewShotError):
    """The caller asked a running job to stop."""


class AlignmentWarning(UserWarning):
    """No support fits the query well, so the prediction is probably wrong."""


class MaskWarning(UserWarning):
    """A mask could be read in two ways, and this says which was taken."""


def reason(error: Exception) -> str:
    """A library's error, as part of a sentence."""
    # ITK puts a place in its source code before the cause.
    text = re.split(r"ERROR: (?:\w+\(\w+\): )?", str(getattr(error, "strerror", None) or error))[-1]
    return " ".join(text.split()).rstrip(".") or type(error).__name__
