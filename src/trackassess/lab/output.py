"""Store a probe's or a sweep's result."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from trackassess.core.errors import SettingsError
from trackassess.io.output import OutputWriter
from trackassess.study.store import get_commit_lock, read_manifest, remove_report


class ResultFile:
    """The file `KIND.json` of a probe, a sweep or a tuning run. Create it before the work, to fail early.

    Args:
        kind: "probe", "sweep" or "tune".
        directory: The output directory, or None to write nothing.
    """

    def __init__(self, kind: str, directory: str | PathLike[str] | None) -> None:
        self._kind, self._name = kind, f"{kind}.json"
        self._directory = None if directory is None else Path(directory)
        if self._directory:
            self._create_output(self._directory)

    def write_result[Result: Mapping[str, object]](self, result: Result) -> Result:
        """Write `result`, remove the stale report, and return `result`."""
        if self._directory:
            self._directory.mkdir(parents=True, exist_ok=True)
            with get_commit_lock(self._directory):
                output = self._create_output(self._directory)
                remove_report(self._directory)
                output.write(self._name, json.dumps(result, indent=1, allow_nan=False))
        return result

    def _create_output(self, directory: Path) -> OutputWriter:
        if read_manifest(directory):
            raise SettingsError(f"{directory} holds an assessment, with a report of its own. Choose another --out.")
        return OutputWriter(self._kind, directory, [self._name])
