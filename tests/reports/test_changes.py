"""Changes are held against history, told whole, and counted in customers."""

import json
import re
from datetime import date, datetime, timedelta

import numpy as np
import pytest

from jobmill import TrendReport
from jobmill.errors import InputError
from jobmill.kinds.report.figures import build_report
from jobmill.kinds.report.html import html_report
from jobmill.kinds.report.periods import Period
from jobmill.schemas.events import TrendChange
from tests.reports.standin import MONDAY, PROBLEMS, USUAL, by_problem, echo, reported, week
from tests.support.reporting import Reporting

ANGRY = "Where is my refund? I have waited for three weeks and nobody answers me"


def weeks(*changes):
    """Each is what differs from a usual week."""
    return [t for number, more in enumerate(changes) for t in week(number, USUAL | more)]


def report(tickets, **options):
    return Reporting().report(tickets, **options)


def problems(change):
    return {id_.partition("-")[0] for id_ in change.ticket_ids}


def extra(name, texts, count, number, day=None, **columns):
    """More tickets in the week `number`."""
    return [
        {
            "id": f"{name}-{number}-{n}",
            "text": texts[n % len(texts)].format(n=n, order=f"Order 9{n:04}"),
            "date": str(MONDAY + timedelta(7 * number + (n % 7 if day is None else day))),
            **{column: value.format(n=n) for column, value in columns.items()},
        }
        for n in range(count)
    ]


def test_what_always_wobbles_is_no_change_however_large_it_is():
    sizes = [300, 450, 220, 400, 250, 480, 230, 460]

    made = report(weeks(*({"late": size} for size in sizes)))

    assert made.changes == [] and made.summary[0] == "Every topic is within its usual range."


def test_an_incident_begins_goes_on_and_passes_and_is_no_baseline():
    series, surge = Reporting(), {"late": 90}
    series.report(weeks({}, {}, {}, surge, surge, {}, {}, {"late": 45}))
    periods = (Period.holding(MONDAY.toordinal() + 7 * n, "week") for n in range(3, 8))

    began, went_on, passed, quiet, again = (
        build_report(series.series, period, lambda *_: [None]) for period in periods
    )

    assert began.summary[0].endswith(": up to 90 tickets, where about 10 is usual.")
    assert went_on.summary[0].endswith(": still up, at 90 tickets, where about 10 is usual.")
    [first], [second] = began.changes, went_on.changes
    assert second.is_same(first) and second.since == first.since == MONDAY + timedelta(21)
    assert (second.ongoing, second.total, second.total_expected) == (True, 180, 20)
    assert passed.summary[0].endswith(": back to normal, from 90 tickets to 10.")
    assert passed.passed[0].is_same(first) and passed.volume == "steady"
    assert (passed.changes, passed.movers, quiet.changes, quiet.passed) == ([], [], [], [])
    assert [(change.count, change.expected) for change in again.changes] == [(45, 10)]


@pytest.mark.parametrize(
    ("next_week", "is_the_same"),
    [("yahoo authentication fails", True), ("calendar is empty", False)],
)
def test_an_incident_whose_wording_moves_to_a_near_topic_has_not_passed(next_week, is_the_same):
    first = extra("first", ["cannot log in to yahoo after the update. {order}"], 40, 3)
    second = extra("second", [next_week + ". {order}"], 40, 4)

    made = report(weeks({}, {}, {}, {}, {}) + first + second)

    [change] = made.changes
    assert (change.count, change.ongoing, len(change.topics)) == (40, is_the_same, 1 + is_the_same)
    assert len(made.passed) == (not is_the_same)


def test_one_event_in_several_topics_is_one_change_with_a_name_of_its_own(running):
    wordings = ["checkout page shows an error", "payment page will not load", "cannot pay by card"]
    outage = extra("outage", [f"{text}. {{order}}" for text in wordings], 90, 3, day=3)

    def naming(call):
        is_change = "rose or fell together" in str(call.body)
        return json.dumps({"name": "cannot check out"}) if is_change else echo(call)

    running.provider.reply = naming

    made = reported(running, weeks({}, {}, {}, {"broken": 55}) + outage)

    first, second = made["changes"]
    assert (first["name"], first["since"]) == ("Cannot check out", "2026-03-26")
    assert len(first["topics"]) > 1 and first["count"] >= 90
    assert len({made["quotes"][id_].partition(".")[0] for id_ in first["examples"]}) >= 3
    assert second["count"] == 55 and second["ticket_ids"][0].startswith("broken")
    assert made["summary"][0].startswith("Cannot check out: ")


def test_slow_growth_is_drift_and_a_step_or_a_spike_is_not():
    counts = (
        {"late": round(30 * 1.09**n), "card": 21 if n < 6 else 80, "login": 200 if n == 10 else 21}
        for n in range(13)
    )

    made = report(weeks(*counts))

    drifts = {name: topic["drift"] for name, topic in by_problem(made.model_dump()).items()}
    assert {name: drift for name, drift in drifts.items() if drift} == {"late": "rising"}
    assert made.changes == []
    assert re.search(
        r": slowly growing since 2 Mar, from about (29|30) to 8\d a week", made.summary[0]
    )


@pytest.mark.parametrize(
    ("texts", "columns", "is_change"),
    [
        (["refund not received. {order}"], {"Requester ID": "u{n}"}, True),
        (["refund not received. {order}"], {"Requester ID": "anonymous"}, True),
        (["refund not received. {order}"], {"From": "Shop <no-reply@example.com>"}, True),
        (["refund not received. {order}"], {"Requester ID": "u7"}, False),
        (["refund is missing. {order}", "card declined. {order}"], {"고객번호": "7"}, False),
        (["refund not received"], {}, True),
        ([f"refund not received. {{order}}. {ANGRY}"], {}, True),
        ([f"refund not received. Order 12345. {ANGRY}! ({{n}})"], {}, False),
        (["Automatic reply: I am away. {order}"], {"Requester ID": "u{n}"}, False),
        (["unsolicited SEO offer. {order}"], {"Requester ID": "u{n}"}, False),
        (["spam filter blocks good mail. {order}"], {"Requester ID": "u{n}"}, True),
    ],
)
def test_a_change_takes_many_customers(texts, columns, is_change):
    made = report(extra("more", texts, 99, 3, **columns) + weeks({}, {}, {}, {}))

    assert ["more" in problems(change) for change in made.changes] == [True] * is_change
    if not is_change:
        assert made.volume == "steady" and "which make no change" in made.notes[0]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_rise_hangs_on_no_single_ticket_unless_its_customer_is_known(is_named):
    def changes(count):
        tickets = weeks(*[{"coupon": 1}] * 6, {"coupon": count})
        return len(report([t | {"Requester ID": t["id"] * is_named} for t in tickets]).changes)

    assert [changes(count) for count in (7, 8)] == [is_named, 1]


def test_spam_is_known_by_what_the_model_is_told_to_call_it(running):
    def reading(call):
        told = re.search(r'if no customer wrote the text, give \\?"([a-z ]+)', str(call.body))
        is_spam = "Casino" in call.text
        return (
            json.dumps({"summary": ["Spam."], "problem_phrase": told[1]}) if is_spam else echo(call)
        )

    running.provider.reply = reading

    made = reported(running, week(0) + extra("spam", ["Casino bonus. {order}"], 60, 0))

    assert made["automatic_tickets"] == made["topics"][0]["automatic"] == 60
    assert re.match(r"The largest topics: [^,]*efund", made["summary"][1])


def test_a_desk_whose_tickets_all_come_from_one_address_still_has_changes():
    tickets = [t | {"email": "form@example.com"} for t in weeks({}, {}, {"late": 60})]

    assert [(c.count, c.customers) for c in report(tickets).changes] == [(60, 60)]


def test_the_customer_is_kept_only_as_a_hash_and_its_column_is_remembered(running, series):
    named = [t | {"Konto": f"ann{t['id']}@example.com"} for t in weeks({}, {})]
    flood = extra("late", ["parcel is late. {order}"], 80, 2, Konto="ann@example.com")
    later = [t | {"id": f"{t['id']}b", "Konto": t["id"]} for t in week(2)]
    reported(running, named, "--series", series, "--customer-column", "konto")

    made = reported(running, flood + later, "--series", series)

    late = by_problem(made)["late"]
    assert (made["changes"], late["count"], late["customers"]) == ([], 90, 11)
    kept = running.client().series(series).export().decode(), *map(str, running.archived())
    assert not any("@example.com" in text for text in kept)
    refused = reported(running, named, "--customer-column", "Kunde", expect=2)
    assert 'no column "Kunde" for --customer-column' in refused["notices"]


def test_a_column_of_customers_that_comes_late_changes_nothing():
    series, noise = Reporting(), ["refund not received. {order}"]
    for number in range(4):
        named = {"requester": "u7"} if number == 3 else {}
        made = series.report(extra("more", noise, 300, number, **named) + week(number))

    assert (made.changes, made.volume) == ([], "steady")


def test_what_is_usual_counts_the_tickets_of_customers_who_write_twice():
    tickets = [t | {"requester": f"u{n // 2}"} for n, t in enumerate(weeks({}, {}, {}))]

    made = report(tickets)

    assert (made.tickets, made.expected_tickets) == (108, 108)
    assert (made.topics[0].count, made.topics[0].expected, made.topics[0].customers) == (42, 42, 21)


def test_a_change_has_the_mean_and_the_sum_of_a_column_of_numbers():
    tickets = [
        t | {"amount": "$1,200.50" if "late" in t["id"] else 20, "store_id": 7}
        for t in weeks({}, {"late": 60})
    ]

    made = report(tickets, by=["amount", "store_id"])

    [measure] = made.changes[0].measures
    assert (measure.mean, measure.sum, measure.elsewhere) == (1200.5, 72030, 20)
    assert "amount: 1,200 on average (others 20), 72,030 in all" in html_report(made).decode()


def by_the_hour(last, surge=range(0)):
    """Busy days and quiet nights. Every Monday from nine, many can't log in."""
    random, start, tickets = np.random.default_rng(0), datetime(2026, 3, 2), []
    for hour in range(last + 1):
        busy = 1 if 8 <= hour % 24 < 20 else 0.1
        means = {name: busy * count / 60 for name, count in USUAL.items()}
        means["login"] += 25 * (hour % 168 == 9)
        means["card"] += 20 * (hour in surge)
        tickets += [
            {
                "id": f"{name}-{hour}-{n}",
                "text": PROBLEMS[name][n % 3],
                "date": str(start + timedelta(hours=hour, minutes=n * 7 % 60)),
            }
            for name, mean in means.items()
            for n in range(random.poisson(mean))
        ]
    return tickets


def test_an_hour_is_held_against_that_hour_of_that_weekday_until_its_surge_has_passed():
    series, monday = Reporting(), 3 * 168
    series.report(by_the_hour(monday + 60, range(monday + 34, monday + 37)), period="hour")

    def at(hour):
        period = Period.holding(MONDAY.toordinal() + 21 + hour // 24, "hour", hour % 24)
        return build_report(series.series, period, lambda *_: [None])

    rush, began, went_on, passed = map(at, (9, 34, 36, 43))

    assert rush.tickets > 20 and (rush.changes, rush.volume) == ([], "steady")
    [first], [later] = began.changes, went_on.changes
    assert (problems(first), first.since) == ({"card"}, datetime(2026, 3, 24, 10))
    assert later.is_same(first) and later.ongoing and later.total > 2 * first.total
    assert f"{later.total} tickets since 24 Mar 10:00" in went_on.summary[0]
    assert passed.changes == [] and passed.passed[0].is_same(first)


def test_hours_through_the_command(running, series):
    tickets, flags = by_the_hour(58, range(58, 59)), ("--series", series, "--period", "hour")

    made = reported(running, tickets, *flags, "--html", "hour.html")
    night = reported(running, tickets, *flags, "--period-of", "2026-03-04T02")

    assert made["period"] == {"start": "2026-03-04T10:00:00", "end": "2026-03-04T10:59:00"}
    assert [change["since"] for change in made["changes"]] == ["2026-03-04T10:00:00"]
    assert "4 Mar 2026 10:00 – 10:59" in (running.folder / "hour.html").read_text()
    assert (night["tickets"], night["changes"]) == (0, [])
    kept = running.client().series(series)
    assert len(list(kept.tickets(period=kept.periods()[0].id))) == made["tickets"]


def test_a_surge_does_not_end_in_a_lull_and_a_busy_hour_without_tickets_is_no_all_clear():
    series, start = Reporting(), datetime(2026, 3, 2)
    sizes = [{"late": 6, "login": 6, "card": card} for card in [1] * 58 + [31, 16]]
    tickets = [
        {"text": PROBLEMS[name][0], "date": str(start + timedelta(hours=hour, minutes=n))}
        for hour, counts in enumerate(sizes)
        for name, count in counts.items()
        for n in range(count)
    ]

    lull = series.report(tickets, period="hour")
    empty = build_report(
        series.series, Period.holding(start.toordinal() + 2, "hour", 12), lambda *_: [None]
    )

    assert [(c.ongoing, c.total) for c in lull.changes] == [(True, 47)] and lull.passed == []
    assert empty.is_empty and empty.summary[0] == "No tickets were counted for this hour."


def test_a_week_whose_export_never_came_is_named_in_the_next():
    made = report(weeks({}, {}, {}) + week(4))

    assert made.summary[0] == "The week before has no tickets. Check that its export has arrived."


def test_the_hour_after_midnight_is_still_an_hour_when_it_is_read_back():
    made = report(by_the_hour(72, range(72, 73)), period="hour")

    read = TrendReport.model_validate_json(made.model_dump_json())

    assert read.period.start == datetime(2026, 3, 5) and read == made
    event = TrendChange(job_id="j", kind="report", format_version=1, since="2026-03-05T00:00:00")
    assert event.since == datetime(2026, 3, 5)


def test_hours_need_times_of_day():
    with pytest.raises(InputError, match="no times of day"):
        report(week(0), period="hour")


def test_a_day_is_held_against_its_weekday():
    mondays = [t for n in range(5) for t in extra("login", ["cannot log in"], 60, n, day=0)]
    tickets = [t | {"id": f"n{n}"} for n, t in enumerate(weeks({}, {}, {}, {}, {}) + mondays)]

    made = report(tickets, period="day", period_of=date(2026, 3, 30))

    assert made.topics[0].count > 60 > made.topics[0].previous_count * 10
    assert (made.changes, made.volume) == ([], "steady")


def test_a_topic_that_a_few_mondays_lacked_by_chance_is_usual_on_mondays_too():
    def day(number, **counts):
        return [
            {"text": f"{PROBLEMS[name][n % 3]}. Order {number}-{n}.", "id": f"{name}-{number}-{n}"}
            | {"date": str(MONDAY + timedelta(number))}
            for name, count in ({"late": 12, "login": 12, "refund": 12} | counts).items()
            for n in range(count)
        ]

    past = [it for number in range(28) for it in day(number, card=3 * bool(number % 7))]

    assert report(past + day(28, card=8), period="day").changes == []
    [change] = report(past + day(28, card=20), period="day").changes
    assert problems(change) == {"card"} and change.expected >= 1


def test_a_report_of_the_last_release_still_leads_with_what_moved():
    made = report(weeks({}, {"late": 60})).model_dump(mode="json")
    stored = {key: made[key] for key in made.keys() - {"changes", "passed", "expected_tickets"}}

    old = TrendReport.model_validate(stored)

    assert [(c.trend, c.previous_count, c.count) for c in old.changes] == [("rising", 10, 60)]
    assert old.changes[0].name in html_report(old).decode()
