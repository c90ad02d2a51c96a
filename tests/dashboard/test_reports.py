"""A series' pages."""

import csv
import io
import json
import re

from playwright.sync_api import expect

from tests.dashboard.browsing import (
    MARKUP,
    assert_markup_is_text,
    assert_usable,
    button,
    card,
    downloaded,
    press,
    unique,
)
from tests.reports.standin import CHANGED, week


def test_a_report_from_an_upload_with_its_periods_tickets_and_edits(page, server):
    file, series = io.StringIO(), unique("고객/#?")
    rows = csv.DictWriter(file, ["id", "date", "product", "text"])
    rows.writeheader()
    rows.writerows(week(0) + week(1, CHANGED))
    page.visit("reports")
    press(page.get_by_role("link", name="New report"))
    page.get_by_label("Choose a file").set_input_files(
        {"name": "weeks.csv", "mimeType": "text/csv", "buffer": file.getvalue().encode()}
    )
    page.get_by_label("Series").fill(series)
    page.keyboard.press("Tab")
    expect(card(page, "Estimate")).to_contain_text(re.compile(r"Mar 9\s–\s15, 2026"))
    press(button(page, "Make the report"))

    expect(page.locator(".headline")).to_contain_text("up to 49 tickets, where about 10 is")
    expect(page.locator(".headline + .card")).to_contain_text("Tickets49Usual10Customers49")
    assert b"topic_name" in downloaded(button(page, "CSV"))
    press(page.get_by_role("link", name="Open the series"))
    topics = card(page, "Topics").locator("tbody tr")
    expect(topics).to_have_count(6)
    expect(page.get_by_role("heading", level=1)).to_have_text(series)
    assert_usable(page)
    press(topics.filter(has_text="↑ Up").get_by_role("link"))
    expect(card(page, "Its tickets")).to_contain_text("1–25 of 49")
    press(button(page, "Earlier"))
    expect(card(page, "Its tickets").locator("td.id")).to_have_text(
        [f"late-0-{n}" for n in range(10)]
    )

    press(button(page, "Rename…"))
    server.post("/v1/series/rename", json={"series": series, "topic": "t1", "name": "Meanwhile"})
    page.get_by_role("textbox", name="Name").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("has edited the topics since")
    page.reload()
    press(button(page, "Rename…"))
    page.get_by_role("textbox", name="Name").fill(MARKUP)
    page.keyboard.press("Enter")
    assert_markup_is_text(page.locator("main h2").first)
    press(button(page, "Merge…"))
    page.get_by_label("Merge into").select_option(index=1)
    press(button(page, "Merge"))
    expect(page.locator("main h2").first).not_to_contain_text(MARKUP)
    press(button(page, "All topics"))
    expect(topics).to_have_count(4)
    assert len(server.read("/v1/series/topics", series=series)["topics"]) == 5


def test_an_added_export_has_its_series_settings_and_a_change_needs_a_tick(page, server):
    series, calls = unique("masked"), server.mill.provider.calls
    first, second = (
        [t | {"text": f"{t['text']} kim@example.com"} for t in week(n)] for n in (0, 1)
    )
    made = server.submit("reports", tickets=first, series=series, redact=True, by=["product"])
    server.read(f"/v1/reports/{made}", wait=60)
    page.visit(f"reports/{series}")
    press(page.get_by_role("link", name="Add an export"))
    page.get_by_label("Choose a file").set_input_files(
        {"name": "next.json", "mimeType": "text/json", "buffer": json.dumps(second).encode()}
    )
    expect(page.get_by_label("Mask personal data")).to_be_checked()
    expect(page.get_by_label("Break down by")).to_have_value("product")

    page.get_by_label("Mask personal data").uncheck()
    expect(card(page, "Estimate")).to_contain_text("Settings that changeMask personal data")
    expect(button(page, "Make the report")).to_be_disabled()
    page.get_by_label("Mask personal data").check()
    page.get_by_label("Break down by").select_option("")
    expect(card(page, "Estimate")).to_contain_text("Settings that changeBreak down by")
    assert_usable(page)
    page.get_by_label("Change the series").check()
    press(button(page, "Make the report"))

    expect(page.locator(".headline")).to_contain_text("against 108")
    assert server.read("/v1/series/report", series=series)["breakdowns"] == []
    assert not any("kim@" in call.text for call in calls)
