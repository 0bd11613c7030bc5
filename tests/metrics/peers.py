"""TrackEval's and Stone Soup's values for our tables, under our names."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

TRACKEVAL_NAMES = {
    **{"MOTA": "mota", "MOTP": "motp", "CLR_TP": "matches", "CLR_FN": "misses", "CLR_FP": "false_positives"},
    **{"CLR_Re": "recall", "CLR_Pr": "precision", "IDSW": "id_switches", "Frag": "fragmentations"},
    **{"MT": "mostly_tracked", "PT": "partly_tracked", "ML": "mostly_lost"},
    **{name: name.lower() for name in ("IDF1", "IDP", "IDR", "IDTP", "IDFN", "IDFP")},
    **{name: name.lower() for name in ("HOTA", "DetA", "AssA", "DetRe", "DetPr", "AssRe", "AssPr", "LocA")},
}
SIAP_NAMES = (
    *("completeness", "ambiguity", "spuriousness", "position_accuracy", "velocity_accuracy"),
    *("track_number_change_rate", "longest_track_segment"),
)


def compute_box_similarity(truths, tracks):
    from trackeval.datasets import MotChallenge2DBox

    boxes = (rows.select("left", "top", "width", "height").to_numpy() for rows in (truths, tracks))
    return MotChallenge2DBox._calculate_box_ious(*boxes)


def make_point_similarity(cutoff):
    def compute_similarity(truths, tracks):
        one, other = (rows.select("x", "y").to_numpy() for rows in (truths, tracks))
        return np.maximum(1 - np.linalg.norm(one[:, None] - other, axis=-1) / (2 * cutoff), 0)

    return compute_similarity


def compute_trackeval_results(scenes, similarity):
    """Return each of TrackEval's metrics, with its result for all `scenes` combined."""
    from trackeval.metrics import CLEAR, HOTA, Identity

    def build_sequence(*tables):
        steps = range(max(table["time"].max() or 0 for table in tables) + 1)
        data, sides = {"num_timesteps": len(steps)}, []
        for side, table in zip(("gt", "tracker"), tables, strict=True):
            table = table.with_columns(pl.col("id").rank("dense").cast(int) - 1)
            sides.append([table.filter(time=step) for step in steps])
            data[f"{side}_ids"] = [rows["id"].to_numpy() for rows in sides[-1]]
            data[f"num_{side}_ids"], data[f"num_{side}_dets"] = table["id"].n_unique(), table.height
        return data | {"similarity_scores": list(map(similarity, *sides, strict=False))}

    sequences = [build_sequence(*scene) for scene in scenes]
    return [
        (metric, metric.combine_sequences(dict(enumerate(map(metric.eval_sequence, sequences)))))
        for metric in (CLEAR({"PRINT_CONFIG": False}), Identity({"PRINT_CONFIG": False}), HOTA())
    ]


def compute_trackeval_scores(scenes, similarity):
    values = {
        key: value for _, result in compute_trackeval_results(scenes, similarity) for key, value in result.items()
    }
    return {own_name: float(np.mean(values[peer_name])) for peer_name, own_name in TRACKEVAL_NAMES.items()}


def convert_to_datetime(seconds):
    return datetime(2020, 1, 1) + timedelta(seconds=seconds)


def prepare_stone_soup_siap(truth, tracks, segments):
    """Return a function that computes SIAP. A segment is a truth's id, a track's, and its first and last time."""
    from stonesoup.measures import Euclidean
    from stonesoup.metricgenerator.manager import MultiManager
    from stonesoup.metricgenerator.tracktotruthmetrics import SIAPMetrics
    from stonesoup.types.association import AssociationSet, TimeRangeAssociation
    from stonesoup.types.groundtruth import GroundTruthPath, GroundTruthState
    from stonesoup.types.state import State
    from stonesoup.types.time import TimeRange
    from stonesoup.types.track import Track

    def build_paths(table, path_type, state_type):
        values = {}
        for name, time, *state in table.sort("time").select("id", "time", "x", "y", "vx", "vy").iter_rows():
            values.setdefault(name, []).append(state_type(state, timestamp=convert_to_datetime(time)))
        return {name: path_type(states) for name, states in values.items()}

    truths, reports = build_paths(truth, GroundTruthPath, GroundTruthState), build_paths(tracks, Track, State)
    generator = SIAPMetrics(position_measure=Euclidean((0, 1)), velocity_measure=Euclidean((2, 3)))
    manager = MultiManager([generator])
    manager.add_data({"groundtruth_paths": set(truths.values()), "tracks": set(reports.values())})
    manager.association_set = AssociationSet(
        {
            TimeRangeAssociation(
                {truths[one], reports[other]}, TimeRange(convert_to_datetime(first), convert_to_datetime(last))
            )
            for one, other, first, last in segments
        }
    )
    return lambda: {
        f"siap_{name}": metric.value
        for name, metric in zip(SIAP_NAMES, generator.compute_metric(manager), strict=False)
    }
