"""A wrong argument to a documented function raises one of our errors."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import trackassess
from tests.support import make_object_rows
from trackassess import ArgumentTypeError, AssessError, example, gate, lab
from trackassess.config import load_config
from trackassess.context import models
from trackassess.report import write_report
from trackassess.truth.drafts import draft
from trackassess.truth.workbench import Workbench

SETTINGS = {"sensor": {"sigma": 10}}
ROWS = make_object_rows("a", range(20), x=lambda time: 10 * time)


@pytest.fixture(scope="module")
def result():
    return trackassess.assess(ROWS, {"t": ROWS}, SETTINGS)


def list_valid_calls(result):
    """Return each documented function with valid values for its required arguments."""
    return [
        (trackassess.assess, {"truth": ROWS, "tracks": {"t": ROWS}, "config": SETTINGS}),
        (trackassess.load, {}),
        (trackassess.rate, {}),
        (load_config, {}),
        (gate.check, {"result": result}),
        (write_report, {}),
        (draft, {"tracks": {"t": ROWS}, "config": SETTINGS}),
        (Workbench.open, {"truth": "t.csv", "tracks": [], "config": load_config(None), "log": Path("log")}),
        (Workbench.replay, {"log": Path("log")}),
        (lab.simulate, {}),
        (lab.track, {"detections": ROWS, "config": SETTINGS}),
        (lab.probe, {}),
        (lab.sweep, {}),
        (example.wandering_truth, {"targets": 1, "steps": 2, "seed": 0}),
        (example.faulty_tracks, {"truth": ROWS, "seed": 0}),
        *((method, {}) for method in (result.table, result.curves)),
        *((method, {}) for _, method in list_public_functions(type(result.plot))),
        *((function, {}) for _, function in list_public_functions(models)),
    ]


def list_public_functions(owner):
    module_name = getattr(owner, "__module__", owner.__name__)
    return [
        (name, function)
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") and function.__module__ == module_name
    ]


@pytest.mark.parametrize("wrong_value", [object(), [object()], 2.5j], ids=["object", "list", "complex"])
def test_every_parameter_of_every_documented_function_rejects_a_wrong_type(result, wrong_value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failures = []
    for function, valid_arguments in list_valid_calls(result):
        parameters = inspect.signature(function).parameters
        required = {
            name: "text" if parameter.annotation is str else 1
            for name, parameter in parameters.items()
            if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        }
        if "self" in required:
            required["self"] = result.plot
        required |= dict.fromkeys(required.keys() & {"directory", "folder"}, "directory")
        for name in parameters.keys() - {"self"}:
            is_variadic = parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            arguments = required | valid_arguments | ({} if is_variadic else {name: wrong_value})
            try:
                function(*[wrong_value] * is_variadic, **arguments)
                failures.append(f"{function.__qualname__}({name}): accepted")
            except ArgumentTypeError as error:
                assert f": {name} must be" in str(error)
            except AssessError:
                pass
            except Exception as error:
                failures.append(f"{function.__qualname__}({name}): {error!r}")
    assert failures == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"config": 3}, r"assess\(\): config must be Config or Mapping or str or PathLike or None, not int"),
        ({"metrics": 5}, r"metrics must be Iterable\[str\] or str or None, not int \(5\)"),
        ({"jobs": "2"}, r"jobs must be int, not str \('2'\)"),
        ({"jobs": True}, "jobs must be int, not bool"),
        ({"command": "tat assess"}, r"command must be Sequence\[str\]"),
        ({"sigma": 10}, "unexpected keyword argument 'sigma'"),
    ],
)
def test_the_message_names_the_parameter_and_both_types(arguments, expected_message):
    with pytest.raises(ArgumentTypeError, match=expected_message):
        trackassess.assess(ROWS, {"t": ROWS}, **arguments)


def test_numbers_are_not_tables():
    with pytest.raises(AssessError, match=r"int|float"):
        trackassess.assess(1, 2.0)


def test_numpy_scalars_and_iterators_are_accepted():
    result = trackassess.assess(ROWS, {"t": ROWS}, SETTINGS, iter(["rating"]), jobs=np.int64(1), details=np.True_)
    assert result.summary()["trackers"]["t"]["rating"]["mean"] > 0.9
    assert models.gate_volume(np.float32(4), np.int32(2)) == pytest.approx(4 * np.pi)
