"""The JSON Schema of the files of a stored result, generated from their types."""

from typing import TypedDict

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaValue

from trackassess.core.job_schema import JobMetadata
from trackassess.core.summary_schema import Summary
from trackassess.study.manifest import Manifest


class StoredResult(TypedDict):
    """The contents of `summary.json`, `jobs.json` and `result.json`. Later versions may add keys."""

    summary: Summary
    jobs: list[JobMetadata]
    manifest: Manifest


def build_json_schema() -> JsonSchemaValue:
    """Return the JSON Schema (draft 2020-12) of a stored result.

    Its `$defs` include `Summary` (`summary.json`, and what `--json` prints), `JobMetadata` (each item of
    `jobs.json`) and `Manifest` (`result.json`).

    Examples:
        >>> "Summary" in trackassess.build_json_schema()["$defs"]
        True
    """
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **TypeAdapter(StoredResult).json_schema()}
