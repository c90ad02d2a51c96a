import json

from tests.support.mill import tickets


def test_a_file_goes_to_rows_events_and_archive(running):
    name = running.write("many.jsonl", [*tickets(120), {"id": "blank", "text": " "}])

    done = running.run("summarize", name, "--out", "many-out.jsonl")

    rows = running.read_lines("many-out.jsonl")
    assert [row["id"] for row in rows] == [f"t{n}" for n in range(120)] + ["blank"]
    assert [row["status"] for row in rows] == ["succeeded"] * 120 + ["skipped"]
    assert len(running.provider.calls) == 120
    assert done.stdout == ""
    first_line = done.stderr.splitlines()[0]
    assert "test-model" in first_line and "127.0.0.1" in first_line
    batch_id = rows[0]["batch_id"]
    (manifest_path,) = running.archive.glob(f"*/{batch_id}/manifest.json")
    assert f"Archive: {manifest_path.parent}" in done.stderr
    manifest = json.loads(manifest_path.read_text())
    assert manifest["counts"]["succeeded"] == 120
    assert manifest["model"] == "test-model" and manifest["prompt_version"]
    assert manifest["usage"]["input_tokens"] == sum(row["usage"]["input_tokens"] for row in rows)
    running.assert_exactly_once(batch_id, 121)


def test_embedded(embedded):
    name = embedded.write("few.jsonl", tickets(5))
    done = embedded.run("summarize", name)
    print(done.stdout, done.stderr)
    done = embedded.run("summarize", name, "--fresh", env={"PATH": "/nowhere"})
    print(done.stdout, done.stderr)
    print(embedded.run("status").stdout)
