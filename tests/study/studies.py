"""Small studies on disk."""

from trackassess.example import faulty_tracks, wandering_truth

SETTINGS = {"sensor": {"sigma": 10}}
FAULT_RATES = {"steady": 0.5, "jumpy": 3.0}


def write_study(directory, dataset_count=3, trackers=FAULT_RATES, target_count=5, step_count=40):
    """Write gt/d0.csv, runs/TRACKER/d0.csv and so on, and return the two path patterns."""
    for index in range(dataset_count):
        truth = wandering_truth(target_count, step_count, index, life=30)
        tracks = {f"runs/{name}": faulty_tracks(truth, 100 + index, faults=rate) for name, rate in trackers.items()}
        for subdirectory, frame in {"gt": truth, **tracks}.items():
            (directory / subdirectory).mkdir(parents=True, exist_ok=True)
            frame.write_csv(directory / subdirectory / f"d{index}.csv")
    return str(directory / "gt/{dataset}.csv"), str(directory / "runs/{tracker}/{dataset}.csv")


def assert_same_tables(actual, expected):
    assert sorted(actual.merged.sources) == sorted(expected.merged.sources)
    for name in actual.merged.sources:
        assert actual.table(name).equals(expected.table(name)), name
