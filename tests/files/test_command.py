"""Awkward and private text, from a file through a real worker to a spreadsheet."""

import unicodedata
from pathlib import Path

import openpyxl

SAMPLES = Path(__file__).parent / "samples"


def test_awkward_text_stays_text(running, tmp_path):
    out = tmp_path / "out.xlsx"
    source = SAMPLES / "awkward-text.jsonl"
    running.run("summarize", str(source), "--out", str(out), "--keep-columns", "--fresh", expect=0)
    rows = list(openpyxl.load_workbook(out).active)[1:]
    assert [(row[0].value, row[1].value) for row in rows] == [
        *((id_, "succeeded") for id_ in ("../../x", "=1+1", "same", "same", "9007199254740993")),
        ("blank", "skipped"),
    ]
    assert rows[1][-1].value.startswith("=SUM(A1:A9)")
    assert {cell.data_type for row in rows for cell in row if cell.value} == {"s"}
    assert "My {product} shows {0} and %s on its screen." in str(running.provider.calls)


def test_redacted_text_and_private_notes_reach_no_provider(running):
    sources = [str(SAMPLES / name) for name in ("korean-cp949.csv", "zendesk.ndjson")]
    running.run("summarize", *sources, "--redact", "--fresh", expect=0)
    sent = str(running.provider.calls)
    assert "[phone]로 연락" in sent
    assert "order 7731" in sent
    assert [word for word in ("010-0000-1234", "INTERNAL", "example.com") if word in sent] == []


def test_decomposed_korean_is_redacted_and_cached_like_any_other(running):
    text = "주문번호 02-123-4567 문의합니다. 연락처 12345678"
    texts = [unicodedata.normalize("NFD", text), text]

    results = list(running.client().summarize_many(texts, redact=True).results())

    [call] = running.provider.calls
    assert "주문번호 02-123-4567 문의합니다. 연락처 [phone]" in call.text
    assert sorted(result.cached for result in results) == [False, True]
