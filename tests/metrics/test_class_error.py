"""Points match across classes, and the class error is shown beside the scores."""

import pytest

import trackassess
from tests.support import concat_rows, make_object_rows
from trackassess.presentation.standard import tabulate_headline_metrics
from trackassess.presentation.terminal.metrics import format_standard_sections
from trackassess.presentation.view_model import ResultView


def make_path(name, object_class, y=0):
    return make_object_rows(name, range(4), y=y, **{"class": object_class})


def assess_with_cutoff(truth, tracks, metrics="clear"):
    return trackassess.assess(truth, tracks, {"standard": {"cutoff": 10}}, metrics)


@pytest.mark.parametrize(("family", "score"), [("clear", "mota"), ("hota", "hota")])
def test_cars_tracked_as_pedestrians_have_a_perfect_score_and_a_class_error_of_1(family, score):
    result = assess_with_cutoff(make_path("T", "car"), {"a": make_path("1", "pedestrian")}, family)
    summary = result.summary()
    standard = summary["trackers"]["a"]["standard"]
    assert (standard[score], standard["class_error"]) == (1, 1)
    assert "Class error lower is better 100.0%" in " ".join(format_standard_sections(summary)[0].split())
    assert "Class error" in [row[0].text for row in tabulate_headline_metrics(ResultView(result)).rows]


def test_the_class_error_counts_matches_whose_truth_has_a_class():
    truth = concat_rows(make_path("T", "car"), make_object_rows("unclassified", range(4), y=100))
    tracks = {
        "mixed": concat_rows(
            make_path("1", ["Car", "car", "van", None]),
            make_path("2", "van", 100),
            make_path("ghost", "van", 500),
        ),
        "no_classes": make_object_rows("1", range(4)),
    }
    trackers = assess_with_cutoff(truth, tracks).summary()["trackers"]
    assert trackers["mixed"]["standard"]["class_error"] == 0.5
    assert trackers["no_classes"]["standard"]["class_error"] is None
    assert "no classes" in trackers["no_classes"]["standard_reasons"]["class_error"]


def test_there_is_no_class_error_without_classes():
    summary = assess_with_cutoff(make_object_rows("T", range(4)), {"a": make_object_rows("1", range(4))}).summary()
    assert "class_error" not in summary["trackers"]["a"]["standard"]
