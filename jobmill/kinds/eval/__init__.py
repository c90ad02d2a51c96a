"""The eval job: ask one case, and score the answer."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from jobmill.schemas.kinds import Kind


class _Eval(Kind):
    def check(self, settings: Any) -> None:
        from jobmill.kinds.eval.handler import check_settings

        check_settings(settings)

    def own_plugins(self, plugin_type: str) -> Sequence[str]:
        from jobmill.kinds.eval.scorers import BUILT_IN

        return list(BUILT_IN) if plugin_type == "scorer" else ()

    def reports(
        self, manifest: dict[str, Any], records: Iterable[dict[str, Any]]
    ) -> dict[str, bytes]:
        from jobmill.kinds.eval.building import build_report

        return {"report.json": build_report(manifest, records).to_json()}

    def tombstone(self, record: dict[str, Any]) -> dict[str, Any]:
        """Enough for the run's report to have the same score."""
        figures = ("position", "score", "scores", "metrics", "seconds")
        return {"question": "(erased)"} | {name: record[name] for name in figures if name in record}

    def erased_options(self, options: str) -> str:
        return orjson.dumps(orjson.loads(options) | {"suite": ""}).decode()


_CASES = """
SELECT batch_id, id, finished_at, model, status, other->>'question' AS question,
    other->>'gold' AS gold, other->>'pred' AS pred, (other->>'score')::DOUBLE AS score,
    other->'scores' AS scores, (other->>'seconds')::DOUBLE AS seconds, cost_usd, job_id
FROM results WHERE kind = 'eval'
"""

KIND = _Eval(
    "eval",
    f"{__name__}.handler:handle",
    input=f"{__name__}.cases:Trial",
    options=f"{__name__}.cases:EvalPlan",
    falls_back=False,  # A score is of one model.
    plugin_types=("agent", "scorer", "target"),
    report_names=("report.json",),
    columns=("id", "status", "question", "gold", "pred", "score", "error"),
    view=f"{__name__}.runs:EvalView",
    operations=f"{__name__}.operations",
    tables={"cases": _CASES},
    commands={
        "eval": (f"{__name__}.command:evaluate", "Score a suite, and pass or fail it."),
        "case": (f"{__name__}.command:case", "Add a failed turn or flagged summaries to a suite."),
    },
    exports={
        "AsyncEvalRun": f"{__name__}.runs",
        "EvalReport": f"{__name__}.report",
        "EvalRun": f"{__name__}.runs",
        "MatrixReport": f"{__name__}.report",
    },
)
