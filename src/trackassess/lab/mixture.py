"""The Gaussian-mixture filter of the reference trackers: PDA, JPDA, GPB2 or mixture reduction, by policy.

Positions are relative to the sensor, in metres. A scan's detections are an array (n, 5), sorted by its first
column: x and y or range and azimuth (degrees); range rate; ambiguous speed, or 0 for none; age in seconds.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trackassess import limits
from trackassess.geometry.plane import convert_polar_to_cartesian, wrap_periodic
from trackassess.lab.settings import DEFAULT_ACCELERATION, DEFAULT_MAX_SPEED, FilterSettings, MeasurementNoise
from trackassess.numerics.jit import Bools, Floats, Ints, jitable, kernel
from trackassess.numerics.kalman import compute_discrete_process_noise, predict_states, update_covariance

GATE = 16.0  # squared Mahalanobis distance
MISSED = -1  # the detection index of a missed-detection hypothesis
MIN_WEIGHT = 1e-4  # components below this fraction of a track's weight are pruned
MERGE_THRESHOLD = 1.0  # squared distance below which mixture reduction merges two components
MAX_COMPONENTS = 8  # for each Doppler hypothesis of a track; the last one absorbs the remainder
SURVIVAL_PROBABILITY = 0.98  # that a visible target is visible in the next scan
INITIAL_VISIBILITY = 0.05  # of a track initiated on an unassociated detection
MIN_TENTATIVE_VISIBILITY = 0.005  # an unconfirmed track below this is deleted
MAX_DUPLICATE_SCANS = 4  # a track is deleted after sharing this many detections in a row with older tracks
MAX_AMBIGUITY = 12  # Doppler folds on each side of zero
MAX_HYPOTHESES = limits.MAX_CANDIDATE_PAIRS // 50  # in one scan; each holds a covariance matrix

# `id` is 0 until the track is confirmed. `detection` is the index of the likeliest one in the last scan.
TRACK_DTYPE = np.dtype([("visibility", float), ("id", int), ("duplicate_scans", int), ("detection", int)])


class Policy(NamedTuple):
    """How a reference tracker associates detections and merges hypotheses."""

    is_joint: bool  # whether tracks compete for detections
    history_depth: int  # 1 merges all components, 2 those with the same detection, 0 those that are close


POLICIES = {"pda": Policy(False, 1), "jpda": Policy(True, 1), "gpb2": Policy(True, 2), "mr": Policy(True, 0)}


class Mixture(NamedTuple):
    """The Gaussian components of all tracks, sorted by track and then by Doppler hypothesis."""

    track: Ints
    ambiguity: Ints  # index of the Doppler hypothesis
    weight: Floats  # sums to 1 in each track
    mean: Floats  # (n, 4)
    covariance: Floats  # (n, 4, 4)

    @classmethod
    def allocate(cls, count: int) -> Self:
        """Return `count` components filled with zeros."""
        track, ambiguity = np.zeros((2, count), np.int64)
        return cls(track, ambiguity, np.zeros(count), np.zeros((count, 4)), np.zeros((count, 4, 4)))

    def take(self, rows: slice | Bools) -> Self:
        """Return the components that the slice or mask `rows` selects."""
        return type(self)._make(array[rows] for array in self)


class MixtureFilter:
    """A multi-target tracker that processes one scan at a time.

    Args:
        policy: The association and merging policy.
        noise: The sensor's measurement noise.
        settings: The [filter] settings.
        step_seconds: The nominal time between scans.
        work: The cost of the whole run, in the units of `Kernel.sized`.
    """

    def __init__(
        self,
        policy: Policy,
        noise: MeasurementNoise,
        settings: FilterSettings,
        step_seconds: float,
        work: int,
    ) -> None:
        self.policy, self.noise, self.settings, self.step_seconds = policy, noise, settings, step_seconds
        acceleration = DEFAULT_ACCELERATION * noise.length_scale / step_seconds**2
        max_speed = DEFAULT_MAX_SPEED * noise.length_scale / step_seconds
        self.acceleration_std = acceleration if settings.acceleration is None else settings.acceleration
        self.max_speed = max_speed if settings.max_speed is None else settings.max_speed
        # Capped, so that one detection outside the gate does not delete a track.
        self.detection_probability = min(settings.detection_probability, 0.95)
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self.mixture = Mixture.allocate(0)
        self._confirmed_count = 0
        self._expand_hypotheses = expand_hypotheses.select_implementation(work)
        self._merge_components = merge_components.select_implementation(work)
        self._compute_jpda_weights = compute_jpda_weights.select_implementation(work)

    def process_scan(self, time_delta: float, detections: Floats, clutter_density: Floats) -> Floats:
        """Predict, associate, merge, delete and initiate tracks.

        Args:
            time_delta: Seconds since the previous scan.
            detections: Shape (n, 5), as the module describes.
            clutter_density: False alarms per unit of measurement volume at each detection, shape (n,).

        Returns:
            The probability that each detection belongs to no existing track, shape (n,).
        """
        hypotheses, detection_index = self._build_hypotheses(time_delta, detections)
        unassociated_probability = self._associate(hypotheses, detection_index, clutter_density)
        merged = Mixture.allocate(len(detection_index))
        count = self._merge_components(hypotheses, detection_index, self.policy.history_depth, merged)
        self._keep_tracks(merged.take(slice(count)), self._update_track_status())
        self._initiate_tracks(detections, INITIAL_VISIBILITY * unassociated_probability)
        return unassociated_probability

    def get_confirmed_tracks(self) -> tuple[NDArray[np.void], Floats]:
        """Return the confirmed tracks (n,) and the mean state (n, 4) of each one's likeliest ambiguity."""
        is_confirmed = self.tracks["id"] > 0
        track, ambiguity, weight, mean, _ = self.mixture.take(is_confirmed[self.mixture.track])
        starts = np.flatnonzero(np.diff(track, prepend=-1) | np.diff(ambiguity, prepend=0))
        total_weight = np.add.reduceat(weight, starts)
        means = np.add.reduceat(mean * weight[:, None], starts) / total_weight[:, None]
        return self.tracks[is_confirmed], means[_find_group_maxima(track[starts], total_weight)]

    def _build_hypotheses(self, time_delta: float, detections: Floats) -> tuple[Mixture, Ints]:
        """Return the likelihood-weighted hypotheses of all components, and the detection index of each."""
        track, ambiguity, weight, mean, covariance = self.mixture
        process_noise = compute_discrete_process_noise(time_delta, self.step_seconds, self.acceleration_std)
        mean, predicted = predict_states(mean, covariance, time_delta, process_noise)
        sigmas, is_polar = np.array(self.noise.sigmas), self.noise.is_polar
        capacity, count = -1, 4 * len(track)
        while count > capacity:
            limits.check_limit(count, MAX_HYPOTHESES, "Hypotheses in one scan", "Lower sigma or max_speed.")
            capacity, updated = count, predicted.copy()
            indices, posteriors = np.empty((capacity, 2), np.int64), np.empty((capacity, 5))
            count = self._expand_hypotheses(mean, updated, detections, sigmas, is_polar, indices, posteriors)
        parent, detection_index = indices[:count].T.copy()
        covariance = updated[parent]
        covariance[detection_index == MISSED] = predicted
        weight = weight[parent] * np.where(detection_index == MISSED, 1.0, posteriors[:count, 4])
        mean = posteriors[:count, :4].copy()
        return Mixture(track[parent], ambiguity[parent], weight, mean, covariance), detection_index

    def _associate(self, hypotheses: Mixture, detection_index: Ints, clutter_density: Floats) -> Floats:
        """Normalise the weights in place, and update each track's `visibility` and `detection`."""
        track_count, detection_count = len(self.tracks), len(clutter_density)
        track, weight, is_hit = hypotheses.track, hypotheses.weight, detection_index != MISSED
        visibility = SURVIVAL_PROBABILITY * self.tracks["visibility"]
        miss_probability = 1 - visibility * self.detection_probability
        hit_odds = visibility * self.detection_probability / miss_probability
        weight[is_hit] *= hit_odds[track[is_hit]] / clutter_density[detection_index[is_hit]]
        weight[~is_hit] *= (visibility * (1 - self.detection_probability) / miss_probability)[track[~is_hit]]

        keys, pair = np.unique(track[is_hit] * detection_count + detection_index[is_hit], return_inverse=True)
        pair_track, pair_detection = np.divmod(keys, max(detection_count, 1))
        odds = _sum_by_group(pair, weight[is_hit], len(keys))
        if self.policy.is_joint:
            factor = self._compute_jpda_weights(pair_track, pair_detection, odds, track_count, detection_count)
            weight[is_hit] *= factor[pair]
            odds *= factor
        normalizer = 1 + _sum_by_group(pair_track, odds, track_count)
        total_weight = _sum_by_group(track, weight, track_count)
        weight /= total_weight[track]
        self.tracks["visibility"] = total_weight / normalizer

        best_pair = _find_group_maxima(pair_track, odds)
        best_pair = best_pair[odds[best_pair] > 1]
        self.tracks["detection"] = MISSED
        self.tracks["detection"][pair_track[best_pair]] = pair_detection[best_pair]
        return np.maximum(1 - _sum_by_group(pair_detection, odds / normalizer[pair_track], detection_count), 0)

    def _update_track_status(self) -> Bools:
        """Count duplicate scans and confirm tracks. Return the mask of tracks to keep."""
        tracks, visibility = self.tracks, self.tracks["visibility"]
        is_missed = tracks["detection"] == MISSED
        is_duplicate = ~is_missed
        is_duplicate[np.unique(tracks["detection"], return_index=True)[1]] = False  # the oldest comes first
        tracks["duplicate_scans"] = (tracks["duplicate_scans"] + is_duplicate) * (is_duplicate | is_missed)
        is_promoted = (tracks["id"] == 0) & (100 * visibility >= self.settings.confirm) & ~is_duplicate
        tracks["id"][is_promoted] = self._confirmed_count + 1 + np.arange(is_promoted.sum())
        self._confirmed_count += int(is_promoted.sum())
        min_visibility = np.where(tracks["id"] > 0, self.settings.end / 100, MIN_TENTATIVE_VISIBILITY)
        return np.asarray((visibility >= min_visibility) & (tracks["duplicate_scans"] < MAX_DUPLICATE_SCANS))

    def _keep_tracks(self, mixture: Mixture, is_kept: Bools) -> None:
        total_weight = _sum_by_group(mixture.track, mixture.weight, len(is_kept))
        is_kept = is_kept & (total_weight > 0)
        kept = mixture.take(is_kept[mixture.track])
        renumbered = (np.cumsum(is_kept) - 1)[kept.track]
        self.mixture = kept._replace(track=renumbered, weight=kept.weight / total_weight[kept.track])
        self.tracks = self.tracks[is_kept]

    def _initiate_tracks(self, detections: Floats, visibility: Floats) -> None:
        """Start a track on each unassociated detection, with a component for each feasible range rate."""
        is_seed = visibility > MIN_TENTATIVE_VISIBILITY
        detections, folds = detections[is_seed], np.arange(-MAX_AMBIGUITY, MAX_AMBIGUITY + 1)
        rates = detections[:, 2, None] + detections[:, 3, None] * folds
        is_feasible = (folds == 0) | ((detections[:, 3, None] > 0) & (abs(rates) <= self.max_speed))
        track, ambiguity = np.nonzero(is_feasible)
        first, second = detections[track, 0], detections[track, 1]
        position = np.column_stack(
            convert_polar_to_cartesian(first, second) if self.noise.is_polar else (first, second)
        )
        azimuth = np.arctan2(*position.T)
        line_of_sight = np.column_stack((np.sin(azimuth), np.cos(azimuth)))
        radial = line_of_sight[:, :, None] * line_of_sight[:, None, :]  # projection matrices
        tangential, sigmas, speed_std = np.eye(2) - radial, self.noise.sigmas, self.max_speed / 2

        births = Mixture.allocate(len(track))
        births.track[:], births.ambiguity[:] = track + len(self.tracks), ambiguity
        births.weight[:] = 1 / np.bincount(track)[track]
        births.mean[:, :2], births.mean[:, 2:] = position, line_of_sight * rates[track, ambiguity, None]
        if self.noise.is_polar:
            cross_range_std = (first * np.radians(sigmas[1]))[:, None, None]
            births.covariance[:, :2, :2] = radial * sigmas[0] ** 2 + tangential * cross_range_std**2
        else:
            births.covariance[:, :2, :2] = np.diag(sigmas[:2]) ** 2
        rate_std = sigmas[2] if self.noise.has_doppler else speed_std
        births.covariance[:, 2:, 2:] = radial * rate_std**2 + tangential * speed_std**2
        self.mixture = Mixture._make(map(np.concatenate, zip(self.mixture, births, strict=True)))
        new_tracks = np.zeros(len(detections), TRACK_DTYPE)
        new_tracks["visibility"] = visibility[is_seed]
        self.tracks = np.concatenate((self.tracks, new_tracks))


def _sum_by_group(group: Ints, values: Floats, group_count: int) -> Floats:
    return np.bincount(group, values, group_count).astype(np.float64)  # bincount of no rows returns integers


def _find_group_maxima(group: Ints, weight: Floats) -> Ints:
    """Return the index of the greatest `weight` in each `group`."""
    order = np.lexsort((-weight, group))
    return order[np.flatnonzero(np.diff(group[order], prepend=-1))]


@jitable
def _linearize_measurement(state: Floats, is_polar: bool, predicted: Floats, jacobian: Floats) -> None:
    """Write the predicted measurement (3,) of `state` and its Jacobian (3, 4)."""
    x, y, vx, vy = state[0], state[1], state[2], state[3]
    distance = max(math.sqrt(x * x + y * y), 1e-9)
    east, north = x / distance, y / distance
    azimuth_rate = (vx * north - vy * east) / distance
    if is_polar:
        predicted[0], predicted[1] = distance, math.degrees(math.atan2(x, y))
        jacobian[0, 0], jacobian[0, 1] = east, north
        jacobian[1, 0], jacobian[1, 1] = math.degrees(north / distance), math.degrees(-east / distance)
    else:
        predicted[0], predicted[1] = x, y
        jacobian[0, 0] = jacobian[1, 1] = 1.0
    predicted[2] = vx * east + vy * north
    jacobian[2, 0], jacobian[2, 1] = azimuth_rate * north, -azimuth_rate * east
    jacobian[2, 2], jacobian[2, 3] = east, north


@kernel
def expand_hypotheses(
    mean: Floats,
    covariance: Floats,
    detections: Floats,
    sigmas: Floats,
    is_polar: bool,
    indices: Ints,
    posteriors: Floats,
) -> int:
    """Give each component a missed-detection hypothesis, and an extended Kalman update per gated detection.

    Args:
        mean: Predicted states, shape (components, 4).
        covariance: Predicted covariances, shape (components, 4, 4). Overwritten with the updated ones.
        detections: Shape (n, 5), as the module describes.
        sigmas: Standard deviations of the first 2 or 3 columns of `detections`.
        is_polar: Whether the first two columns are range and azimuth.
        indices: Receives each hypothesis's component index and detection index, shape (capacity, 2).
        posteriors: Receives each hypothesis's mean and likelihood, shape (capacity, 5).

    Returns:
        The number of hypotheses. Those beyond the capacity are counted and not written.
    """
    predicted, innovation_variance, correction = np.zeros(3), np.zeros(3), np.zeros(4)
    jacobian, kalman_gain = np.zeros((3, 4)), np.zeros((3, 4))
    max_age, count = 0.0, 0
    for index in range(len(detections)):
        max_age = max(max_age, detections[index, 4])
    for parent in range(len(mean)):
        _linearize_measurement(mean[parent], is_polar, predicted, jacobian)
        peak_density, second_variance = 1.0, sigmas[1] * sigmas[1]
        for i in range(2):
            for j in range(2):
                second_variance += jacobian[1, i] * covariance[parent, i, j] * jacobian[1, j]
        for k in range(len(sigmas)):
            variance = update_covariance(covariance[parent], jacobian[k], sigmas[k] * sigmas[k], kalman_gain[k])
            innovation_variance[k] = variance
            peak_density /= math.sqrt(2 * math.pi * variance)
        # The gate's bounding box in the first two measurements rejects most detections cheaply.
        vx, vy = mean[parent, 2], mean[parent, 3]
        first_limit = math.sqrt(GATE * innovation_variance[0])
        first_limit += max_age * abs(jacobian[0, 0] * vx + jacobian[0, 1] * vy)
        second_limit = math.sqrt(GATE * second_variance)
        second_limit += max_age * abs(jacobian[1, 0] * vx + jacobian[1, 1] * vy)
        start, stop = 0, len(detections)
        while start < stop:
            middle = (start + stop) // 2
            is_below = detections[middle, 0] < predicted[0] - first_limit
            start, stop = (middle + 1, stop) if is_below else (start, middle)
        for index in range(start - 1, len(detections)):  # start - 1 stands for the missed detection
            if index >= start:
                if detections[index, 0] > predicted[0] + first_limit:
                    break
                residual = detections[index, 1] - predicted[1]
                if abs(wrap_periodic(residual, 360.0) if is_polar else residual) > second_limit:
                    continue
            squared_distance = 0.0
            correction[0] = correction[1] = correction[2] = correction[3] = 0.0
            for k in range(len(sigmas) if index >= start else 0):
                rate = jacobian[k, 0] * vx + jacobian[k, 1] * vy
                innovation = detections[index, k] - predicted[k] + rate * detections[index, 4]
                period = detections[index, 3] if k == 2 else 360.0 * (is_polar and k == 1)
                if period > 0:
                    innovation = wrap_periodic(innovation, period)
                for i in range(4):
                    innovation -= jacobian[k, i] * correction[i]
                squared_distance += innovation * innovation / innovation_variance[k]
                if squared_distance > GATE:
                    break
                for i in range(4):
                    correction[i] += kalman_gain[k, i] * innovation
            if squared_distance <= GATE:
                if count < len(indices):
                    indices[count, 0], indices[count, 1] = parent, index if index >= start else MISSED
                    for i in range(4):
                        posteriors[count, i] = mean[parent, i] + correction[i]
                    posteriors[count, 4] = peak_density * math.exp(-squared_distance / 2)
                count += 1
    return count


@kernel
def merge_components(hypotheses: Mixture, detection_index: Ints, history_depth: int, merged: Mixture) -> int:
    """Merge the components of each Doppler hypothesis by moment matching, heaviest first.

    Args:
        hypotheses: The n components to merge. The weights of those that are merged become 0.
        detection_index: The detection that updated each component, shape (n,).
        history_depth: See `Policy`.
        merged: Receives the result; n components filled with zeros.

    Returns:
        The number of components written to `merged`.
    """
    track, ambiguity, weight, mean, covariance = hypotheses
    count = start = 0
    while start < len(track):
        stop = start
        while stop < len(track) and track[stop] == track[start] and ambiguity[stop] == ambiguity[start]:
            stop += 1
        for rank in range(MAX_COMPONENTS):
            pivot = start
            for index in range(start, stop):
                if weight[index] > weight[pivot]:
                    pivot = index
            if weight[pivot] < MIN_WEIGHT:
                break
            total_weight = 0.0
            for index in range(start, stop):
                squared_distance = 0.0
                for i in range(4 if history_depth == 0 else 0):
                    offset = mean[index, i] - mean[pivot, i]
                    variance = min(covariance[pivot, i, i], covariance[index, i, i])
                    squared_distance += offset * offset / (variance + 1e-300)
                if history_depth == 2:
                    should_merge = detection_index[index] == detection_index[pivot]
                else:
                    should_merge = squared_distance < MERGE_THRESHOLD
                if weight[index] > 0 and (should_merge or rank == MAX_COMPONENTS - 1):
                    total_weight += weight[index]
                    for i in range(4):  # moments about the pivot limit cancellation
                        offset = mean[index, i] - mean[pivot, i]
                        merged.mean[count, i] += weight[index] * offset
                        for j in range(4):
                            moment = covariance[index, i, j] + offset * (mean[index, j] - mean[pivot, j])
                            merged.covariance[count, i, j] += weight[index] * moment
                    weight[index] = 0.0
            for i in range(4):
                for j in range(4):
                    moment = merged.mean[count, i] * merged.mean[count, j] / total_weight
                    merged.covariance[count, i, j] = (merged.covariance[count, i, j] - moment) / total_weight
            for i in range(4):
                merged.mean[count, i] = mean[pivot, i] + merged.mean[count, i] / total_weight
            merged.track[count], merged.ambiguity[count] = track[pivot], ambiguity[pivot]
            merged.weight[count] = total_weight
            count += 1
        start = stop
    return count


@kernel
def compute_jpda_weights(track: Ints, detection: Ints, odds: Floats, track_count: int, detection_count: int) -> Floats:
    """Approximate JPDA's marginals by loopy belief propagation (Williams and Lau, IEEE Trans. AES, 2014).

    Args:
        track: Track index of each gated pair, shape (pairs,), below `track_count`.
        detection: Detection index of each pair, shape (pairs,), below `detection_count`.
        odds: Each pair's odds against a missed detection, ignoring other tracks; shape (pairs,).
        track_count: The number of tracks.
        detection_count: The number of detections.

    Returns:
        The factor, at most 1, by which competing tracks reduce each pair's `odds`; shape (pairs,).
    """
    factor, message = np.ones(len(odds)), np.zeros(len(odds))
    for _ in range(50):
        track_sum, detection_sum = np.ones(track_count), np.ones(detection_count)
        for pair in range(len(odds)):
            track_sum[track[pair]] += odds[pair] * factor[pair]
        for pair in range(len(odds)):
            message[pair] = odds[pair] / max(track_sum[track[pair]] - odds[pair] * factor[pair], 1.0)
            detection_sum[detection[pair]] += message[pair]
        max_change = 0.0
        for pair in range(len(odds)):
            new_factor = 1 / max(detection_sum[detection[pair]] - message[pair], 1.0)
            max_change = max(max_change, abs(new_factor / factor[pair] - 1))
            factor[pair] = new_factor
        if max_change < 1e-3:
            break
    return factor
