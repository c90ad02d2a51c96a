"""Reports made of scores alone, with no run."""

from jobmill.kinds.eval.building import build_report
from jobmill.kinds.eval.comparison import compare, side_by_side
from jobmill.kinds.eval.report import NOT_RUN, StoredRun

MARKUP = "<script>document.title='ran'</script><img src=x>{{7*7}} ]]> \x1b[31m\0 한글"


def outcome(score, pred):
    if score is None:
        return {"error": {"code": "provider_error", "message": "It is down."}}
    if score == NOT_RUN:
        return {}
    reason = None if score == 100 else "wrong"
    return {"score": score, "pred": pred, "reason": reason, "seconds": score / 100}


def report_of(scores, pred="said", threshold=80):
    """`scores` maps each question to its score, or to a list of them. None is an error."""
    records = [
        {"id": str(place), "position": place, "question": question, "golds": ["gold"]}
        | {"tags": [question[0]], "usage": {"input_tokens": 10}}
        | outcome(one, pred)
        for place, (question, score) in enumerate(scores.items())
        for one in (score if isinstance(score, list) else [score])
    ]
    manifest = {"batch_id": "b", "model": "m", "threshold": threshold, "pass": True, "usage": {}}
    manifest["created_at"] = "2026-01-01T00:00:00Z"
    manifest |= {"options": {"suite": "s", "options": {}}, "finished_at": "2026-01-01T00:00:00Z"}
    return build_report(manifest, records)


def compared(before, after, **more):
    report = report_of(after, **more)
    report.has_ids = False
    report.comparison = compare(report, StoredRun(rows=report_of(before).rows))
    return report


def matrix_of(*runs):
    reports = [report_of(scores, pred=f"said {n}") for n, scores in enumerate(runs)]
    for number, report in enumerate(reports):
        report.variant = f"run{number}"
    return side_by_side(reports)
