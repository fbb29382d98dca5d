"""What the library raises and warns with. Bad input raises the built-in ValueError or TypeError."""


class Error(RuntimeError):
    """CUDA refused or failed. The message says what was being done and what to try."""


class ConvergenceWarning(UserWarning):
    """A solve ended without reaching its tolerance."""


class AccuracyWarning(UserWarning):
    """The residual met the tolerance, but `x` is probably inaccurate."""


class UnsuitableMode(ValueError):
    """The device has the mode, but this solve cannot use it."""
