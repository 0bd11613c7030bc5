"""A gate for continuous integration: the requirements, and no regression from a stored baseline."""

from os import PathLike

from trackassess.core.arguments import check_argument_types
from trackassess.core.summary_schema import ACCEPTED_STATUSES, GateCheck, GateResult
from trackassess.gate.baseline import compare_with_baseline
from trackassess.study.result import StudyResult
from trackassess.study.store import load_result


@check_argument_types
def check(result: StudyResult, baseline: StudyResult | str | PathLike[str] | None = None) -> GateResult:
    """Check the requirements of `result`, and compare its trackers with `baseline`.

    Args:
        result: From `trackassess.assess`, `rate` or `load`.
        baseline: A result on the same truth and settings, or the directory in which it is stored.

    Returns:
        `passed`, which is true if the status of each of the `checks` is "pass" or "not assessable",
        and `not_in_baseline`.

    Raises:
        InputError: `baseline` is not a stored result, or comes from other data or settings.
    """
    checks: list[GateCheck] = [
        {
            "kind": "requirement",
            "name": requirement["name"],
            "tracker": requirement["tracker"],
            "status": requirement["status"],
            "message": f"{requirement['text']}: {requirement['detail']}",
        }
        for requirement in result.summary().get("requirements", [])
    ]
    uncompared: list[str] = []
    if baseline is not None:
        compared = compare_with_baseline(
            result, baseline if isinstance(baseline, StudyResult) else load_result(baseline)
        )
        uncompared = sorted(set(result.merged.trackers) - {each["tracker"] for each in compared})
        checks += compared
    passed = all(each["status"] in ACCEPTED_STATUSES for each in checks)
    return {"passed": passed, "checks": checks, "not_in_baseline": uncompared}
