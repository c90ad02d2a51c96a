"""Takes the dashboard's pictures for the docs, of made-up tickets and a stand-in provider.

python -m scripts.dashboard_pictures           # writes docs/dashboard*.png and docs/report.png
python -m scripts.dashboard_pictures --serve   # leaves the same server running, to look at
"""

import asyncio
import csv
import io
import json
import random
import re
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.http.serving import Server
from tests.support.mill import Mill
from tests.support.provider import error
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]
FIRST_DAY, WEEKS = date(2026, 1, 12), 10
PRODUCTS = "Kitchen", "Lighting", "Furniture"
# A problem: its theme, its usual count in a week, and what customers write.
PROBLEMS = {
    "Late delivery": ("Delivery", 28, "Order {} is a week late.", "No sign of parcel {} yet."),
    "Parcel left at the wrong address": ("Delivery", 12, "A neighbour got parcel {}."),
    "Item arrived broken": ("Delivery", 16, "주문 {}의 접시가 깨져서 왔습니다."),
    "Refund not received": ("Returns", 34, "반품한 주문 {}의 환불이 아직 안 됐어요."),
    "Return label won't print": ("Returns", 11, "The return label for {} prints blank."),
    "Cannot log in": ("Accounts", 22, "I can't log in to see order {}."),
    "Too many marketing emails": ("Accounts", 8, "Daily offers ever since order {}. Stop them."),
    "Card declined": ("Payments", 19, "My card was declined for order {}."),
    "Coupon rejected": ("Payments", 0, "SPRING is refused on order {}.", "Cart {} lost its 10%."),
}
# In these weeks, it has this many more.
EVENTS = {("Late delivery", 9): 62, ("Coupon rejected", 9): 31, ("Cannot log in", 8): 48}


def export(first_id=4000, weeks=WEEKS):
    rows, draw = [], random.Random(1)
    for name, (_, usual, *texts) in PROBLEMS.items():
        for week in range(WEEKS - weeks, WEEKS):
            ordinary = round(usual * draw.uniform(0.85, 1.15))
            for n in range(ordinary + EVENTS.get((name, week), 0)):
                day = FIRST_DAY + timedelta(7 * week + n % 7)
                is_late_sofa = n >= ordinary and name == "Late delivery"
                product = "Furniture" if is_late_sofa else draw.choice(PRODUCTS)
                text = texts[n % len(texts)].format(first_id + draw.randrange(10_000, 90_000))
                rows.append([day, f"u{draw.randrange(2000)}", product, text])
    file = io.StringIO()
    csv.writer(file).writerow(["ticket_id", "created_at", "requester_id", "product", "description"])
    csv.writer(file).writerows([n, *row] for n, row in enumerate(sorted(rows), first_id))
    return file.getvalue().encode()


async def reply(call):
    if "final_answer" in call.prompt:
        return _agent_step(call)
    if sum_ := re.search(r"(\d+) \+ (\d+)", call.text):
        a, b = map(int, sum_.groups())
        return str(a + b + (random.Random(call.text + call.body["model"]).random() < 0.2))
    if "Which team" in call.text:
        return '{"team": "shipping"}'
    if not (ticket := re.search(r"<ticket>\n(.*)\n</ticket>", call.text, re.DOTALL)):
        return json.dumps(_about_a_report(call))
    await asyncio.sleep(random.uniform(0.05, 0.15))
    if ticket[1].count("77") and "problem_phrase" not in json.dumps(call.body):
        return error(400, "The content filter refused this request.")
    form = re.sub(r"\d{5,}", "{}", ticket[1])
    found = (name for name, (_, _, *texts) in PROBLEMS.items() if any(it in form for it in texts))
    name = next(found, "Card declined")
    mood = "negative" if name == "Late delivery" or "1" in ticket[1] else "neutral"
    fields = {"sentiment": mood, "urgency": len(name) % 3 + 2, "resolved": "2" in ticket[1]}
    return json.dumps({"summary": [ticket[1]], "problem_phrase": name, "fields": fields, **fields})


def _about_a_report(call):
    asked = json.loads(call.text)
    if "in_topic" not in asked:
        return asked | {"answer": "yes"}
    first = asked["in_topic"][0]
    return {"name": PROBLEMS[first][0] if "You name a theme" in call.prompt else first}


def _agent_step(call):
    order = re.findall(r"A-100\d", call.prompt)[-1]
    return f"""<code>
order = find_order("{order}")
refund("{order}", order["amount"])
final_answer({{"decision": "refund", "amount": order["amount"], "reason": "It is in time."}})
</code>"""


@contextmanager
def staged():
    plugins = f"{ROOT}/examples/refund_agent.py,{ROOT}/examples/label.py"
    settings = {"MODEL_NAME": "demo-model", "JOBMILL_PRICE_INPUT": 0.4, "JOBMILL_PRICE_OUTPUT": 1.6}
    with tempfile.TemporaryDirectory() as folder, Mill(folder, **settings) as mill:
        mill.provider.reply = reply
        mill.start_worker(JOBMILL_PLUGINS=plugins, JOBMILL_CONCURRENCY=24)
        with Server(mill) as server:
            cases = [
                {
                    "q": f"What is {n * 7} + {n * 13}?",
                    "a": n * 20,
                    "tags": ["small", "large"][n > 20],
                }
                for n in range(60)
            ]
            for model in "efg":
                suite = {"cases": cases, "target": "model", "name": "release-gate"}
                server.finish("evals", **suite, model=f"demo-{model}" if model > "e" else None)
            text = "2026-03-15: Please refund order A-1001. It stopped working."
            server.submit("runs", session="customer-17", agent="refunds", text=text)
            server.finish("kinds/label/jobs", input={"description": "Where is my parcel?"})
            made = submit(
                server, "reports", "march.csv", weeks=WEEKS, series="Support", by="product"
            )
            eventually(lambda: server.read(f"/v1/reports/{made}", wait=60)["report"])
            server.wait(submit(server, "summary-batches", "고객문의_3월.csv", fields="triage"))
            eventually(lambda: server.read("/v1/me")["pending_approvals"] == 1)
            yield server


def submit(server, route, name, first_id=4000, weeks=2, **form):
    file = name, export(first_id, weeks)
    return server.post(f"/v1/{route}", files={"file": file}, data=form).json()["id"]


def take_pictures(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 800})

        def save(page, name, once_it_shows):
            page.get_by_text(once_it_shows).first.wait_for()
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
            picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            picture.save(ROOT / f"docs/{name}.png", optimize=True)

        page.goto(server.url)
        page.get_by_text("march.csv").wait_for()
        save(page, "dashboard", "Late delivery")
        file = {"name": "zendesk-april.csv", "mimeType": "text/csv", "buffer": export(7000, 2)}
        page.get_by_label("Choose a file").set_input_files(file)
        save(page, "dashboard-upload", "The text goes to")
        page.emulate_media(color_scheme="dark")
        page.goto(f"{server.url}/#/reports/Support")
        page.get_by_role("link", name="Read its tickets").first.click()
        save(page, "dashboard-report", "product: Furniture")
        alone = browser.new_page(viewport={"width": 940, "height": 680})
        alone.set_content(server.get("/v1/series/report.html", params={"series": "Support"}).text)
        save(alone, "report", "Late delivery")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with staged() as server:
        if "--serve" in sys.argv:
            print(server.url, flush=True)
            signal.pause()
        take_pictures(server)
