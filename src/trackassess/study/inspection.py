"""Diagnose the losses of one pair of tables, for `tat inspect` and `tat init`."""

from trackassess.alignment.scene import align_scene
from trackassess.config import Config
from trackassess.core.diagnosis_schema import Diagnosis
from trackassess.core.errors import AssessError
from trackassess.core.table import Table
from trackassess.diagnostics.sampling import select_first_dataset
from trackassess.metrics.family import Job
from trackassess.metrics.registry import get_family
from trackassess.study.diagnosis import diagnose_job, find_lossy_datasets
from trackassess.study.inputs import JobTables
from trackassess.study.metadata import build_job_metadata
from trackassess.study.plan import InputSource, Recording
from trackassess.study.stacking import JobLabel

MIN_LOST_SHARE = 0.05


def diagnose_tables(truth: Table, tracks: Table, config: Config) -> Diagnosis | None:
    """Return the causes of the rows that are lost between `truth` and `tracks`, in their first common data set.

    Both tables are in the local frame, and `config` has a sigma. The result is None if little is lost, or if the
    tables cannot be assessed, which is no reason to refuse an inspection.
    """
    truth, tracks = select_first_dataset(truth, tracks)
    try:
        scene = align_scene(truth, tracks, config, track_repeats="last")
        job = Job(scene, (get_family("rating"),), None, config.tracks.max_gap_steps)
        if not find_lossy_datasets(job, MIN_LOST_SHARE):
            return None
        label = JobLabel(truth.name, Recording(truth.name, InputSource(truth), {}))
        (metadata,) = build_job_metadata([label], JobTables(truth.name, tracks.name, truth, tracks, None), scene)
        return diagnose_job(job, metadata, rescores=True)
    except AssessError:
        return None
