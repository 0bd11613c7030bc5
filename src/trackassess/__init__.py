"""Which multi-target tracker is better, how sure that is, and why."""

from trackassess.core.errors import ArgumentTypeError, AssessError, InputError, LimitError, SettingsError
from trackassess.version import VERSION as __version__
lazy from trackassess.api import Result, assess, load, rate
lazy from trackassess.core.definitions import MetricDefinition
lazy from trackassess.incremental import Accumulator, Scorer
lazy from trackassess.io.formats import Reader, register_reader
lazy from trackassess.io.opening import OpenedFile
lazy from trackassess.io.raw import RawTable, ReadOptions
lazy from trackassess.metrics.batch import Batch, PartitionedCounts
lazy from trackassess.metrics.family import MetricFamily
lazy from trackassess.metrics.registry import register_metric
lazy from trackassess.study.schema import build_json_schema

__all__ = [
    "Accumulator",
    "ArgumentTypeError",
    "AssessError",
    "Batch",
    "InputError",
    "LimitError",
    "MetricDefinition",
    "MetricFamily",
    "OpenedFile",
    "PartitionedCounts",
    "RawTable",
    "ReadOptions",
    "Reader",
    "Result",
    "Scorer",
    "SettingsError",
    "__version__",
    "assess",
    "build_json_schema",
    "load",
    "rate",
    "register_metric",
    "register_reader",
]
