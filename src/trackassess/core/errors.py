"""The exceptions for invalid input, settings and arguments."""


class AssessError(Exception):
    """Bad input or settings. The command prints the message alone and exits with 2.

    Examples:
        >>> try:
        ...     trackassess.assess("absent.csv", "tracks.csv")
        ... except trackassess.AssessError as error:
        ...     print(error)
        absent.csv: ...
    """


class InputError(AssessError):
    """A file or frame cannot be used. The message names the file, the row and the cause.

    Examples:
        >>> try:
        ...     trackassess.load("absent")
        ... except trackassess.InputError as error:
        ...     print(error)
        absent is not a stored result: ...
    """


class SettingsError(AssessError):
    """A setting or an option cannot be used.

    Examples:
        >>> try:
        ...     trackassess.assess("truth.csv", "tracks.csv", metrics="hotta")
        ... except trackassess.SettingsError as error:
        ...     print(error)
        metrics: there is no family 'hotta'. Did you mean 'hota'? ...
    """


class ArgumentTypeError(SettingsError, TypeError):
    """An argument of a public function has the wrong type, is missing, or is unknown.

    Examples:
        >>> try:
        ...     trackassess.load(3)
        ... except trackassess.ArgumentTypeError as error:
        ...     print(error)
        load(): directory must be str or PathLike, not int (3).
    """


class LimitError(AssessError):
    """The input is beyond one of the limits in `trackassess.limits`.

    Examples:
        >>> truth = pl.DataFrame({"time": [0, 10**6], "id": "a", "x": 0, "y": 0})
        >>> try:
        ...     trackassess.assess(truth, truth, {"sensor": {"sigma": 1, "step_seconds": 1e-6}})
        ... except trackassess.LimitError as error:
        ...     print("steps" in str(error))
        True
    """
