"""Reject a reading setting that applies to none of the files that it covers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trackassess.config import Config
from trackassess.config.source import SourceSettings
from trackassess.core.job_schema import JobMetadata
from trackassess.core.text import format_truncated_list
from trackassess.io.opening import redact_url
from trackassess.io.unused_settings import create_unused_setting_error, list_stated_settings
from trackassess.study.plan import InputSource, Plan, Recording


def check_settings_used(plan: Plan, config: Config, jobs: list[JobMetadata]) -> None:
    """Raise `SettingsError` for a reading setting of `config` or `plan` that all its `jobs` report as unused."""
    if not any("unused_settings" in job for job in jobs):
        return
    recordings = {recording.name: recording for recording in plan.recordings}
    used: set[tuple[str, str]] = set()
    inputs_by_setting: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for job in jobs:
        for role, source, sections in _iter_inputs(recordings[job["inputs"]], job["tracker"], config):
            name = redact_url(source.path) if source.path else f"the {role}"
            for origin, settings in (*sections, (f"The entry of {name}", source.settings)):
                for key in list_stated_settings(settings) if settings else ():
                    inputs_by_setting[origin, key][name] = None
                    if key not in job.get("unused_settings", {}).get(role, ()):
                        used.add((origin, key))
    for (origin, key), names in inputs_by_setting.items():
        if (origin, key) not in used:
            raise create_unused_setting_error(key, origin, format_truncated_list(list(names)))


def _iter_inputs(
    recording: Recording, tracker: str, config: Config
) -> Iterator[tuple[str, InputSource, Iterable[tuple[str, SourceSettings | None]]]]:
    """Yield the role of each input of one job, the input, and the sections of `config` that cover it."""
    yield "truth", recording.truth, [("[truth]", config.truth)]
    sections = [("[tracks]", config.tracks), (f"[trackers.{tracker}]", config.trackers.get(tracker))]
    yield "tracks", recording.tracks[tracker], sections
    if recording.detections:
        yield "detections", recording.detections, [("[detections]", config.detections)]
