"""Files that other evaluators get wrong, from the bytes to the result."""

import pytest

import trackassess
from tests.io.reading import write_file
from tests.support import run_tat
from trackassess.core.errors import InputError

HEADER = "time,id,x,y\n"


def format_rows(times, object_id="a", scale=1):
    return "".join(f"{time},{object_id},{(1000 + 100 * n) / scale},{2000 / scale}\n" for n, time in enumerate(times))


def assess_text(directory, truth, tracks, /, **settings):
    truth, tracks = write_file(directory, HEADER + truth, "truth.csv"), write_file(directory, HEADER + tracks, "t.csv")
    return trackassess.assess(truth, {"t": tracks}, {"sensor": {"sigma": 10}, **settings}, ["rating"]).summary()


def test_result_is_invariant_to_first_step_and_id_magnitude(tmp_path):
    first, second = (
        assess_text(tmp_path, format_rows(steps), format_rows(steps[:2], 1) + format_rows(steps, object_id, scale=2))[
            "trackers"
        ]["t"]
        for steps, object_id in ((range(3), 2), (range(500, 503), 4_000_000_000))
    )
    assert first["rating"] == second["rating"]
    assert first["rows"] == second["rows"]
    assert first["rows"]["covered"] == pytest.approx(2 / 3)


def test_a_track_through_midnight_is_one_track(tmp_path):
    clock = {"clock": "time-of-day"}
    night = assess_text(tmp_path, format_rows([86396, 0, 4]), format_rows([86396, 0, 4]), truth=clock, tracks=clock)
    day = assess_text(tmp_path, format_rows([0, 4, 8]), format_rows([0, 4, 8]))
    assert night["trackers"]["t"]["rating"] == day["trackers"]["t"]["rating"]


def test_conflicting_positions_error_names_both_rows(tmp_path):
    tracks = "3,7,0,0\n" + format_rows(range(87), "other") + "3,7,50,50\n"
    with pytest.raises(InputError, match=r't\.csv.*id 7 is at time 3 on rows 2 and 90.*repeats = "last"'):
        assess_text(tmp_path, format_rows(range(87)), tracks)


def test_kilometre_diagnosis_shows_both_ranges(tmp_path):
    summary_text = str(assess_text(tmp_path, format_rows(range(5)), format_rows(range(5), scale=1000)))
    assert all(part in summary_text for part in ("kilometres", "x 1000 to 1400", "x 1 to 1.4"))


def test_header_only_file_covers_nothing_and_binary_is_rejected(tmp_path):
    truth = write_file(tmp_path, HEADER + format_rows(range(20)), "truth.csv")
    tracker = assess_text(tmp_path, format_rows(range(20)), "")["trackers"]["t"]
    assert (tracker["rows"]["covered"], tracker["rating"]["mean"] < 0.5) == (0, True)
    process = run_tat("assess", truth, write_file(tmp_path, b"\x89\xfe\x00\x01", "b.csv"), "--sigma", "10", status=2)
    assert "b.csv: holds binary data" in process.stderr
