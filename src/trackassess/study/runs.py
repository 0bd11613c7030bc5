"""Recognise the Monte Carlo runs among the inputs of an assessment, and match them by name."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from os import PathLike

from trackassess.core.errors import InputError
from trackassess.core.text import format_truncated_list

type Runs = dict[str, object]  # each run's input, by the name of its data set


def materialize_input(value: object) -> object:
    """Return `value`, or a list of its items if it is an iterator, which could be read only once."""
    return list(value) if isinstance(value, Iterator) else value


def split_runs(value: object, name: str) -> Runs | None:
    """Return the runs in `value`, or None if it is a single input, such as a list of Stone Soup tracks.

    The runs of a mapping are named by their keys. Those of a list are named by their indices, which are padded
    with zeros so that they sort in order.

    Raises:
        InputError: The mapping is empty, or two keys are equal as text. The message calls the input `name`.
    """
    if isinstance(value, Mapping):
        if not value:
            raise InputError(f"{name}: the mapping of runs is empty.")
        if repeated := [key for key, count in Counter(map(str, value)).items() if count > 1]:
            raise InputError(f"{name}: two runs are called '{repeated[0]}'. Give each a unique name.")
        return {str(key): materialize_input(run) for key, run in value.items()}
    if isinstance(value, list | tuple) and value and all(map(_is_whole_input, value)):
        digit_count = len(str(len(value) - 1))
        return {f"{index:0{digit_count}}": materialize_input(run) for index, run in enumerate(value)}
    return None


def _is_whole_input(item: object) -> bool:
    """Return whether `item` is a path, a frame, a 2-D array or a collection of objects, and not one object."""
    if isinstance(item, Mapping) or hasattr(item, "states") or hasattr(item, "state_vector"):
        return False
    return isinstance(item, str | PathLike | Collection | Iterator) or hasattr(item, "collect")


def is_keyed_by_run(tracks: Mapping[object, object], truth_runs: Runs | None) -> bool:
    """Return whether the keys of `tracks` are the names of `truth_runs`, so that it holds one tracker's runs."""
    if truth_runs is None or set(map(str, tracks)) != set(truth_runs):
        return False
    return all(split_runs(value, "the tracks") is None for value in tracks.values())


def match_run_names(shared: Mapping[str, Runs | None], tracks: Mapping[str, Runs | None]) -> list[str]:
    """Return the names of the runs, or an empty list if no input has runs.

    Args:
        shared: The runs of the truth and the detections, by name in messages. With None, one input serves all runs.
        tracks: The runs of each tracker, by name in messages.

    Raises:
        InputError: Two inputs have different runs, or a tracker has a single input for several runs.
    """
    inputs = {name: runs for name, runs in (*shared.items(), *tracks.items()) if runs}
    if not inputs:
        return []
    first_name, first = next(iter(inputs.items()))
    for name, runs in inputs.items():
        if runs.keys() != first.keys():
            raise InputError(
                f"The runs differ: {len(first):,} in {first_name} ({format_truncated_list(list(first), 3)}) and "
                f"{len(runs):,} in {name} ({format_truncated_list(list(runs), 3)}). Only one of them has "
                f"'{min(runs.keys() ^ first.keys())}'. Give lists of one length, or mappings with the same keys."
            )
    if len(first) > 1 and (single := next((name for name in tracks if name not in inputs), None)):
        raise InputError(
            f"There are {len(first):,} runs in {first_name}, but a single input for {single}. "
            "Give each tracker a list or mapping of runs."
        )
    return list(first)
