"""Progress messages of long operations. They are silent until `PROGRESS_LOGGER` is enabled at level INFO."""

import logging

PROGRESS_LOGGER = logging.getLogger("trackassess.progress")


def report_progress(activity: str) -> None:
    """Log that `activity`, such as "Writing samples", has started."""
    PROGRESS_LOGGER.info(activity)
