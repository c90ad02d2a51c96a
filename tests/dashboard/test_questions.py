"""Searching all results."""

import uuid

from playwright.sync_api import expect

from tests.dashboard.browsing import (
    MARKUP,
    assert_markup_is_text,
    assert_usable,
    button,
    card,
    press,
)


def test_every_page_searches_all_results(page, mill):
    word = f"quoll{uuid.uuid4().hex[:6]}"
    given = [f"«{word} {n}» «{MARKUP}»" for n in range(21)]
    mill.server.finish("summary-batches", tickets=given)
    page.visit("sessions")

    page.get_by_label("Search all results").fill(word)
    press(page.get_by_label("Search all results"))

    assert_markup_is_text(found := card(page, "21 matches"))
    assert_usable(page)
    press(button(found, "Next"))
    expect(found.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Last day").fill("2020-01-01")
    expect(page.locator("main")).to_contain_text("Nothing matches")
