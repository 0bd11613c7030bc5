"""A slow, direct reference implementation of the association and the rating's metrics.

It handles rows in shared scans numbered 0, 1, 2..., under a polar sensor at the origin.
"""

import math
from collections import Counter, defaultdict
from itertools import groupby, pairwise
from statistics import median_low


def wrap_value(value, period):
    return min((value + k * period for k in range(-30, 31)), key=abs)


def observe_row(row):
    distance = math.hypot(row["x"], row["y"])
    rate = (row["x"] * row["vx"] + row["y"] * row["vy"]) / distance
    return distance, math.degrees(math.atan2(row["x"], row["y"])), rate


def group_by_id(frame):
    paths = defaultdict(dict)
    for row in frame.sort("id", "time").iter_rows(named=True):
        paths[row["id"]][int(row["time"])] = row
    return paths


def bridge_holes(path, is_at_rest):
    steps = sorted(path)
    period = median_low(b - a for a, b in pairwise(steps)) if len(steps) > 1 else 1
    for a, b in pairwise(steps):
        bridged = b - a <= 5 * period or (b - a <= 360 and is_at_rest(path[a], path[b]))
        for step in range(a + 1, b if bridged else a):
            fraction = (step - a) / (b - a)
            values = {key: path[a][key] + fraction * (path[b][key] - path[a][key]) for key in ("x", "y", "vx", "vy")}
            path[step] = {**path[a], **values, "bridged": True}


def assess_tracks(truth, tracks, sigma, ambiguous_speed, associate, diverge, max_range):
    """Return the samples by metric, and the row counts. The coverage ends at `max_range`."""
    truths, tracks = group_by_id(truth), group_by_id(tracks)
    first, last = int(truth["time"].min()), int(truth["time"].max())
    tracks = {name: {k: row for k, row in path.items() if first <= k <= last} for name, path in tracks.items()}
    fading = {name for name, path in truths.items() if any(row["tag"] == "fading" for row in path.values())}

    def is_counted(name, step):
        return name not in fading and observe_row(truths[name][step])[0] <= max_range

    def compute_distances(row, other):
        (r, a, v), (r0, a0, v0) = observe_row(row), observe_row(other)
        d2 = ((r - r0) / sigma[0]) ** 2 + (wrap_value(a - a0, 360) / sigma[1]) ** 2
        return d2, d2 + (wrap_value(v - v0, ambiguous_speed) / sigma[2]) ** 2

    for path in truths.values():
        bridge_holes(path, lambda before, after: compute_distances(before, after)[0] < associate)

    for path in tracks.values():
        for step, row in sorted(path.items()):
            before = path.get(step - 1, {"state": None, "truth": None, "misclassified": False})
            current = {name: compute_distances(row, rows[step]) for name, rows in truths.items() if step in rows}
            nearest = min(sorted(current), key=lambda name: current[name][1], default=None)
            previous_truth = before["truth"] if before["state"] and before["truth"] in current else None
            if before["state"] == "associated" and previous_truth and current[previous_truth][0] < diverge:
                row.update(state="associated", truth=previous_truth)
            elif nearest and current[nearest][1] < associate:
                row.update(state="associated", truth=nearest)
            elif previous_truth and current[previous_truth][0] >= diverge:
                row.update(state="divergent", truth=previous_truth)
            else:
                row.update(state=None, truth=None)
            if row["state"]:
                other = truths[row["truth"]][step]
                row.update(
                    d3=current[row["truth"]][1],
                    misclassified=abs(observe_row(row)[2] - observe_row(other)[2]) > ambiguous_speed / 2,
                )
                row["counted"] = row["truth_counts"] = is_counted(row["truth"], step)
            else:
                row["misclassified"] = before["misclassified"] and before["truth"] not in current
                row.update(truth=before["truth"] if row["misclassified"] else None)
                row["truth_counts"] = before["truth_counts"] if row["misclassified"] else True
                row["counted"] = row["truth_counts"] and observe_row(row)[0] <= max_range

    samples, totals = defaultdict(list), Counter()
    for name, path in truths.items():
        _measure_truth(name, path, tracks, is_counted, fading, samples, totals)
    for path in tracks.values():
        _measure_track(path, truths, last, samples, totals)
    return samples, totals


def _measure_truth(name, path, tracks, is_counted, fading, samples, totals):
    reporter, history, associated_tracks = None, [], set()
    for step in sorted(step for step, row in path.items() if "bridged" not in row):
        rows = {track: track_path[step] for track, track_path in sorted(tracks.items()) if step in track_path}
        associated = {
            track: row["d3"] for track, row in rows.items() if (row["state"], row["truth"]) == ("associated", name)
        }
        reporter = reporter if reporter in associated else min(associated, key=associated.get, default=None)
        if is_counted(name, step):
            history.append((step, reporter))
            associated_tracks |= set(associated)
            totals["redundant"] += max(len(associated) - 1, 0)
    reporters = [track for _, track in history if track]
    totals.update(rows=len(history), covered=len(reporters), truths=bool(history))
    totals.update(omitted=bool(history) and not reporters, held=max(Counter(reporters).values(), default=0))
    if not reporters:
        return
    delay = next(index for index, (_, track) in enumerate(history) if track)
    earlier = [row for step, row in tracks[reporters[0]].items() if step < history[delay][0]]
    if delay or not any(row["counted"] or (row["state"] and row["truth"] in fading) for row in earlier):
        samples["establishment_delay"].append(delay)
    samples["missed_history"].append(100 - 100 * len(reporters) / (len(history) - delay))
    samples["association_changes"].append(sum(a != b for a, b in pairwise(reporters)))
    samples["number_associated"].append(len(associated_tracks))


def _split_runs(steps):
    return [[step for _, step in run] for _, run in groupby(enumerate(steps), lambda item: item[1] - item[0])]


def _measure_track(path, truths, last, samples, totals):
    stretches = []
    for step in sorted(path):
        if not stretches or step - stretches[-1][-1] - 1 > 5:
            stretches.append([])
        stretches[-1].append(step)
    for stretch in stretches:
        rows = sum(path[step]["counted"] for step in stretch)
        if rows and all(path[step]["state"] != "associated" for step in stretch):
            samples["false_track_length"].append(rows)
        for index, step in enumerate(stretch):
            row = path[step]
            ending = row["state"] == "associated" and step == max(truths[row["truth"]]) < last
            if ending and row["counted"] and not row["misclassified"]:
                after = [path[later] for later in stretch[index + 1 :]]
                until = next((k for k, later in enumerate(after) if later["state"] == "associated"), len(after))
                samples["overshoot"].append(sum(later["counted"] for later in after[:until]))
    totals["stray"] += sum(row["counted"] and row["state"] != "associated" for row in path.values())

    associated = [(step, row) for step, row in sorted(path.items()) if row["state"] == "associated" and row["counted"]]
    if not associated:
        return
    samples["track_swaps"].append(sum(a["truth"] != b["truth"] for (_, a), (_, b) in pairwise(associated)))
    divergent = _split_runs(step for step in sorted(path) if path[step]["state"] == "divergent")
    outbreaks = [run for run in divergent if path[run[0]]["counted"] and path[run[0] - 1]["counted"]]
    samples["divergent_outbreaks"].append(len(outbreaks))
    samples["divergence_length"] += [sum(path[step]["counted"] for step in run) for run in outbreaks]
    misclassified_steps = [step for step in sorted(path) if path[step]["misclassified"] and path[step]["counted"]]
    samples["misclassified_segments"].append(len(_split_runs(misclassified_steps)))
    samples["misclassified_length"] += [len(misclassified_steps)] if misclassified_steps else []

    errors = defaultdict(list)
    for step, row in associated:
        other = truths[row["truth"]][step]
        if "bridged" not in other and other["tag"] != "manoeuvring":
            errors["range_error"].append(observe_row(row)[0] - observe_row(other)[0])
            errors["azimuth_error"].append(wrap_value(observe_row(row)[1] - observe_row(other)[1], 360))
            speeds = [math.hypot(each["vx"], each["vy"]) for each in (row, other)]
            errors["speed_error"].append(speeds[0] - speeds[1])
            if speeds[1] >= 0.5:
                heading_difference = math.atan2(row["vx"], row["vy"]) - math.atan2(other["vx"], other["vy"])
                errors["heading_error"].append(wrap_value(math.degrees(heading_difference), 360))
    for name, values in errors.items():
        if len(values) > 1:
            samples[name].append(math.sqrt(sum(value**2 for value in values) / (len(values) - 1)))
