"""The definitions of the per-report metrics, which the settings check requirements against."""

from typing import Literal

from trackassess.core.definitions import MetricDefinition

IDENTITY_COLUMNS = ("address", "squawk", "callsign")
ALTITUDE_COLUMN = "pressure_alt"
TIMING_METRICS = ("update_probability", "long_gap_rate")  # these depend on the update interval
WHOLE_COVERAGE = "whole coverage"  # the label of the figures that belong to no zone


def _define_metric(name: str, label: str, unit: str, better: Literal["higher", "lower"], text: str) -> MetricDefinition:
    return MetricDefinition(name, label, unit, better, "surveillance", text)


# fmt: off
SURVEILLANCE_METRICS = {metric.name: metric for metric in (
    _define_metric("update_probability", "Update probability", "fraction", "higher",
                   "The share of update intervals, during a truth's stay in the zone, that are not missed."),
    _define_metric("long_gap_rate", "Long gap rate", "fraction", "lower",
                   "Gaps between a truth's reports that are longer than long_gap_seconds, per tied report."),
    _define_metric("position_rms", "RMS position error", "m", "lower",
                   "The root mean square of the horizontal error of all tied reports. No gate excludes large errors."),
    _define_metric("position_p95", "95th percentile of position error", "m", "lower",
                   "The horizontal error that 95% of the tied reports are within."),
    _define_metric("report_error", "Position error of a report", "m", "lower",
                   "The distribution of the tied reports' horizontal error, for a requirement with at_most and share."),
    _define_metric("false_report_rate", "False report rate", "fraction", "lower",
                   "Reports that are untied, or further than false_distance from their truth, per report."),
    _define_metric("identity_correct", "Correct identity", "fraction", "higher",
                   "The share of tied reports whose address, squawk or callsign equals the truth's; each separately."),
    _define_metric("identity_false", "False identity", "fraction", "lower",
                   "The share of tied reports whose address, squawk or callsign differs from the truth's; "
                   "each separately."),
    _define_metric("altitude_correct", "Correct altitude", "fraction", "higher",
                   "The share of tied reports whose pressure altitude is within 300 ft of the truth's."),
    _define_metric("altitude_false", "False altitude", "fraction", "lower",
                   "The share of tied reports whose pressure altitude is over 300 ft from the truth's."),
)}
# fmt: on
