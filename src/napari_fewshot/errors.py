"""The exceptions that callers are meant to catch."""


class FewShotError(Exception):
    """A problem that the user can mend. The message is one sentence, fit to show as it is."""


class Cancelled(FewShotError):
    """The caller asked a running job to stop."""


class AlignmentWarning(UserWarning):
    """No support fits the query well, so the prediction is probably wrong."""
