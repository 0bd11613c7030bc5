"""The identity metrics (Ristani et al. 2016), by TrackEval's conventions."""

import numpy as np

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.metrics.batch import Batch, Counts, PartitionedCounts
from trackassess.metrics.family import NO_ROWS, NO_TRACKS, NO_TRUTH, RequirementBound, divide
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import sum_by_group


class IdentityFamily:
    """IDF1 and its parts, under one assignment of whole tracks to whole truths."""

    name, label = "identity", "Identity"
    # fmt: off
    definitions = (
        MetricDefinition("idf1", "IDF1", "fraction", "higher", name,
            "The share of all rows that agree, when each truth is paired with one track throughout.", NO_ROWS,
            headline=True, per_truth=True, inflation=1.2),
        MetricDefinition("idp", "IDP", "fraction", "higher", name,
            "The share of track rows that are on the truth paired with their track.", NO_TRACKS),
        MetricDefinition("idr", "IDR", "fraction", "higher", name,
            "The share of truth rows that the track paired with their truth is on.", NO_TRUTH),
        MetricDefinition("idtp", "IDTP", "count", "higher", name, "Truth rows that their paired track is on."),
        MetricDefinition("idfn", "IDFN", "count", "lower", name, "Truth rows that their paired track is not on."),
        MetricDefinition("idfp", "IDFP", "count", "lower", name, "Track rows that are not on their paired truth."),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> PartitionedCounts:
        """Count the true positives of `batch` by step and by truth."""
        pairs = batch.pairs.filter(batch.pairs.distance <= batch.cutoff)  # TrackEval has no tolerance here
        links = pairs.links
        overlap, is_assigned = links.sum_pairs(), np.zeros(len(links), dtype=np.bool_)
        is_assigned[solve_assignment(links.truth, links.track, -overlap)] = True
        return PartitionedCounts(
            {"idtp": batch.sum_by_step(pairs.step[is_assigned.take(links.link_of_pair)])},
            {"idtp": sum_by_group(links.truth, overlap * is_assigned, batch.truths.object_count)},
        )

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the metrics from summed `counts`."""
        true_positives, truths, tracks = counts["idtp"], counts["truths"], counts["tracks"]
        return {
            "idf1": divide(2 * true_positives, truths + tracks),
            "idp": divide(true_positives, tracks),
            "idr": divide(true_positives, truths),
            "idtp": true_positives,
            "idfn": truths - true_positives,
            "idfp": tracks - true_positives,
        }

    def finalize_monotone(self, counts: Counts, settings: StandardSettings, bound: RequirementBound) -> Counts:
        """Compute IDF1 from `counts` with at least as many track rows as truth rows."""
        return {"idf1": divide(2 * counts["idtp"], counts["truths"] + np.maximum(counts["tracks"], counts["truths"]))}
