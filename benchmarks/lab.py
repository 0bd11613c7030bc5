"""The simulator's rate, the reference trackers' rates, and the demo's time."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import QUICK, TAT, measure_best_time, measure_process, print_result
from trackassess import lab
from trackassess.lab.mixture import POLICIES

RADAR = {"sigma": {"range": 50, "azimuth": 0.02, "range_rate": 2}, "waveforms": [60, 71]}
MIXED_TARGETS = {"motion": {"still": 1, "straight": 5, "turning": 2, "stop_and_go": 2}, "fading": 0.1}


def main():
    size = 30 if QUICK else 1000
    for name, sensor in (("Cartesian", {}), ("polar with Doppler", RADAR)):
        scenario = {
            "steps": size,
            "sensor": sensor,
            "targets": {"count": size, **MIXED_TARGETS},
            "clutter": [{"rate": size / 5}],
        }
        count = lab.simulate(scenario).detections.height
        rate = count / measure_best_time(partial(lab.simulate, scenario))
        print_result(f"Simulate {count:,} detections, {name}", f"{rate / 1e6:.2f}M detections a second", "at least 1M")

    scene = lab.simulate(steps=size // 5, targets={"count": size // 2}, clutter=[{"rate": size / 5}])
    for policy in POLICIES:
        rate = scene.detections.height / measure_best_time(partial(lab.track, scene.detections, policy, scene.settings))
        print_result(
            f"Track {scene.detections.height:,} detections, {policy}",
            f"{rate / 1e3:.0f}k detections a second",
        )

    if not QUICK:
        with tempfile.TemporaryDirectory() as directory:
            demo, cache = [*TAT, "demo", "--out", Path(directory, "demo")], {"NUMBA_CACHE_DIR": directory}
            for run, target in (("the first time", "under 60 s"), ("once compiled", "under 20 s")):
                print_result(f"tat demo, {run}", f"{measure_process(demo, env=cache)[0]:.1f} s", target)


if __name__ == "__main__":
    main()
