"""From the records of a suite to its cases, refusing any that couldn't be scored."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from jobmill.errors import InputError
from jobmill.files.notices import Notices, printable, quoted
from jobmill.files.record import Record, header_key
from jobmill.files.sources import Readable
from jobmill.kinds.eval import conversations, promptfoo
from jobmill.kinds.eval.cases import (
    MAX_CASES,
    Answer,
    BadCase,
    Case,
    Check,
    EvalOptions,
    Message,
    as_json,
    as_text,
    as_texts,
    checked_threshold,
    unpacked,
)
from jobmill.kinds.eval.choices import lettered_golds, read_options, settle_golds
from jobmill.kinds.eval.columns import Layout, SuiteColumns, find_layout
from jobmill.kinds.eval.labels import label_columns, labels_check, take_labels
from jobmill.kinds.eval.records import IN_MEMORY, SuiteSource, suite_records, with_ticket_text
from jobmill.kinds.eval.scorers import FAITHFUL, JUDGE, gold_problem
from jobmill.kinds.eval.tool_rules import read_results, read_rules

_FINAL_ANSWER = re.compile(r"(?<!\S)#### *(-?[$\d][\d,./]*)\s*\Z")


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    has_ids: bool
    answers: list[str]
    """One for each case, if a column holds them."""
    must_pass: list[str]
    tag_thresholds: dict[str, float]


def read_suite(
    source: SuiteSource,
    options: EvalOptions,
    columns: SuiteColumns,
    notify: Callable[[str], None],
) -> Suite:
    """Every case of a file, or of mappings laid out as a file's rows would be."""
    notices = Notices(notify)
    reader = _CaseReader(options, columns, notices)
    records = suite_records(source, columns, options, notify)
    if _needs_no_summaries(options) and not columns.question:
        labels = ["summary", *label_columns(options.fields), *columns.gold, *columns.tags]
        records = with_ticket_text(records, labels, notices)
    cases: list[tuple[str, Case]] = []
    for record in records:
        if record.problem:
            raise InputError(record.problem)
        if len(cases) == MAX_CASES:
            raise InputError(
                f"{record.place}: a suite holds at most {MAX_CASES:,} cases. Split it."
            )
        cases.append((record.place, reader.read(record, len(cases) + 1)))
    if not cases:
        name = str(source) if isinstance(source, Readable) else "The suite"
        raise InputError(f"{printable(name)} has no cases. Give it a question and its gold answer.")
    if columns.tags and not any(case.tags for _, case in cases):
        raise InputError(f"No case has a tag under {quoted(columns.tags)}. Check --tag-column.")
    if with_choices := [(place, case) for place, case in cases if case.choices and case.golds]:
        settle_golds(with_choices, columns.first_choice, reader.usual_first_choice, notify)
    for place, case in cases:
        check_golds(place, case, options)
    return Suite(
        [case for _, case in cases],
        reader.has_ids,
        reader.answers,
        list(reader.must_pass),
        reader.tag_thresholds,
    )


def check_golds(place: str, case: Case, options: EvalOptions) -> None:
    """Refuse a case that no answer could get right."""
    if case.has_tool_rules and options.target != "agent":
        raise InputError(
            f"{place}: the case requires or forbids tool calls, and only an agent's can be seen. "
            "Test one with --agent."
        )
    if case.turns and options.target == "summarize":
        raise InputError(
            f"{place}: the case has turns, which a summarizer can't take. Remove them."
        )
    for scorer, check in case.checks_under(options):
        if not (check.golds or scorer == FAITHFUL or (scorer == JUDGE and options.rubric)):
            raise InputError(
                f"{place}: the case has no gold answer. Add one under `answer`, "
                "or name its column with --gold-column."
            )
        problems = [gold and gold_problem(scorer, gold, case.choices) for gold in check.golds]
        # Of a choice's letter and text, a scorer needs to understand only one.
        if any(problems) and (all(problems) or not case.choices):
            gold, problem = next(
                pair for pair in zip(check.golds, problems, strict=True) if pair[1]
            )
            raise InputError(
                f"{place}: the gold {quoted([gold])} {printable(problem or '')}. "
                f"Correct it, or use another scorer than {scorer}."
            )


def _needs_no_summaries(options: EvalOptions) -> bool:
    """Beside gold summaries, a column such as `answer` could be either the gold or the ticket's."""
    is_scored = bool(options.fields or options.scorers)
    return options.target == "summarize" and is_scored and set(options.scorers) <= {FAITHFUL}


class _CaseReader:
    def __init__(self, options: EvalOptions, columns: SuiteColumns, notices: Notices) -> None:
        self._options, self._columns, self._notices = options, columns, notices
        self._wants_json = not {"json", "contains_json"}.isdisjoint(options.scorers)
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self.usual_first_choice = 0
        self.has_ids = True
        self.answers: list[str] = []
        self.must_pass: dict[str, None] = {}
        self.tag_thresholds: dict[str, float] = {}
        self._envelope: object = None

    def read(self, record: Record, number: int) -> Case:
        try:
            if record.envelope is not self._envelope:
                self._read_demands(record.envelope)
            values = _flattened(promptfoo.as_row(record.values, record.envelope))
            self._check_agent(values)
            fields = self._options.fields
            labels = take_labels(values, fields, self._notices.once) if fields else {}
            names = tuple(values)
            if names not in self._layouts:
                self._layouts[names] = layout = find_layout(names, self._columns)
                if len(self._layouts) == 1 and record.origin is not IN_MEMORY:
                    self._notices.once(f"{record.origin.name}: {layout}.")
            case = self._case(values, self._layouts[names], record, number)
            if labels:
                # No summary equals its gold, so it is scored only where a scorer is named.
                others = case.checks or [Check(golds=case.golds)] * bool(self._options.scorer)
                case.checks = [labels_check(labels), *others]
            return case
        except BadCase as problem:
            cause = str(problem)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"its {first['loc'][0]} can't be used. {first['msg']}."
        except RecursionError:
            cause = "it nests too deeply. Flatten it."
        raise InputError(f"{record.place}: {printable(cause)}")

    def _check_agent(self, values: dict[str, Any]) -> None:
        """The built-in agent would pass the copy of a turn that another has failed."""
        agent = as_text(values.pop("agent", None)) if values.get("copy_of") else ""
        if agent and self._options.target == "agent" and not self._options.agent:
            raise BadCase(f"the case is a turn of the agent {quoted([agent])}. Give --agent.")

    def _read_demands(self, envelope: Mapping[str, Any]) -> None:
        """Those on tags, which stand beside the cases."""
        self._envelope = envelope
        for key, value in envelope.items():
            if header_key(key) == "mustpass":
                self.must_pass |= dict.fromkeys(_tags("tags", {"tags": value}))
            elif header_key(key) in ("thresholds", "tagthresholds"):
                self.tag_thresholds |= _thresholds(key, value)

    def _case(self, values: dict[str, Any], layout: Layout, record: Record, number: int) -> Case:
        golds = [gold for name in layout.gold for gold in self._golds(values[name])]
        cells = [values[name] for name in layout.choices]
        if list(map(header_key, layout.gold)) == ["targetscores"]:
            cells, golds = _scored_choices(unpacked(values[layout.gold[0]]))
        choices = []
        if cells:
            options = read_options(cells)
            choices, golds = options.texts, lettered_golds(golds, options)
            # Programs count a list from 0, and people count columns from 1.
            self.usual_first_choice = int(len(cells) > 1)

        turns = _turns(values, layout)
        asking = [values[name] for name in layout.question]
        if turns and not as_texts(asking):
            asking = [turns.pop()]
        system = as_texts([conversations.system_text(values[name]) for name in layout.system])
        prefix = as_text(record.envelope.get("task_prefix"))
        messages = self._messages(system, asking or [""], prefix)
        if messages and messages[-1].role == "assistant" and not golds and not layout.assertions:
            golds = as_texts(messages.pop().content)
            if any(conversations.A_CALL.search(gold) for gold in golds):
                raise BadCase(
                    "the conversation ends in a tool call, which no answer can equal. Remove that "
                    "message, and name the tool under `required_tools`."
                )
        if not any(message.role == "user" for message in messages) and messages:
            messages[-1].role = "user"
        asked = [message.content for message in messages if message.role == "user"]
        asked = [text for text in asked if not text.startswith(conversations.TOOL_RESULT)]
        if not asked or not asked[-1].strip():
            raise BadCase("the question is empty. Write it, or remove the case.")
        ids = as_texts([values[name] for name in layout.id])
        self.has_ids &= bool(ids)
        self.answers += [self._answer(values[name]) for name in layout.answer]
        checks = promptfoo.read_checks([values[name] for name in layout.assertions])
        if checks and all(check.weight == 0 for check in checks):
            raise BadCase("every assertion has the weight 0, so nothing is tested. Raise one.")
        return Case(
            id=ids[0].strip() if ids else str(number),
            question=asked[-1],
            golds=golds,
            tags=list(dict.fromkeys(tag for name in layout.tags for tag in _tags(name, values))),
            messages=messages if len(messages) > 1 else [],
            choices=choices,
            checks=checks,
            turns=turns,
            **_tool_fields(values, layout, record),
            pass_mark=promptfoo.read_pass_mark(values),
            copy_of=as_text(values.get("copy_of")) or None,
        )

    def _messages(self, system: list[str], asking: list[Any], prefix: str) -> list[Message]:
        *context, question = asking
        parts = [text for value in context for text in as_texts(value)]
        if entries := conversations.entries_of(question):
            system += parts
            chat = [message for item in entries for message in conversations.said(item)]
            if any(map(conversations.has_attachment, entries)):
                self._notices.once("Warning: an image or a file in a case is named, and not sent.")
        else:
            text = prefix + "\n\n".join([*parts, *as_texts([question])])
            # Over several lines, leading spaces may be the indentation of code.
            chat = [Message(role="user", content=text if "\n" in text else text.lstrip(" "))]
        return [*(Message(role="system", content=text) for text in system), *chat]

    def _answer(self, value: Any) -> str:
        """A summary's lines come as a list."""
        is_lines = isinstance(value, list) and all(type(line) is str for line in value)
        text = "\n".join(value) if is_lines and not self._wants_json else as_text(value)
        return Answer(pred=text).pred

    def _golds(self, value: Any) -> list[str]:
        if self._wants_json and isinstance(value, list | dict):
            return [as_json(value)]
        if isinstance(value, dict) and value.keys() == {"text", "answer_start"}:
            value = value["text"]
        golds = []
        for gold in as_texts(value):
            if final := _FINAL_ANSWER.search(gold):
                advice = "" if self._options.scorer else " --scorer number suits such a suite."
                self._notices.once(f"Each gold is the number after ####.{advice}")
            golds.append(final[1] if final else gold.strip())
        return list(dict.fromkeys(golds))


def _thresholds(key: str, given: Any) -> dict[str, float]:
    try:
        numbers = {" ".join(str(tag).split()): float(least) for tag, least in given.items()}
    except (AttributeError, TypeError, ValueError):
        raise BadCase(f"beside the cases, write `{key}` as {{TAG: 90}}.") from None
    try:
        return {tag: checked_threshold(least) for tag, least in numbers.items()}
    except ValueError as error:
        raise BadCase(f"a threshold under `{key}` won't do: {error}.") from None


def _flattened(values: dict[str, Any]) -> dict[str, Any]:
    """Lift out the fields that suites keep under `metadata`, `inputs` and `outputs`."""
    flat = dict(values)
    for key in ("inputs", "outputs", "metadata"):
        if isinstance(inner := values.get(key), dict) and inner:
            del flat[key]
            flat |= {str(name): value for name, value in inner.items() if name not in flat}
    return flat


def _turns(values: dict[str, Any], layout: Layout) -> list[str]:
    """Only a list: a column `turns` may as well count a conversation's turns."""
    for name in layout.turns:
        if isinstance(turns := unpacked(values[name]), list):
            if not all(isinstance(turn, str) for turn in turns):
                raise BadCase("`turns` must be a list of texts: what the user says, in order.")
            return as_texts(turns)
    return []


def _tool_fields(values: dict[str, Any], layout: Layout, record: Record) -> dict[str, Any]:
    """What stands beside the cases holds for all of them."""
    required, forbidden, results = ([values[name] for name in n] for n in layout.tools.values())
    shared = record.envelope
    return {
        "required_tools": read_rules([shared.get("required_tools"), *required]),
        "forbidden_tools": read_rules([shared.get("forbidden_tools"), *forbidden]),
        "tool_results": {
            tool: result
            for cell in [shared.get("tool_results"), *results]
            for tool, result in read_results(cell).items()
        },
    }


def _scored_choices(scores: Any) -> tuple[list[Any], list[str]]:
    """BIG-bench's `{"Paris": 1, "Rome": 0}`, as labelled choices and the right ones' labels."""
    try:
        marks = [float(score) for score in scores.values()]
    except (AttributeError, TypeError, ValueError):
        raise BadCase('write target_scores as {"right": 1, "wrong": 0}.') from None
    best = [str(index) for index, mark in enumerate(marks) if mark == max(marks) > 0]
    return [dict(enumerate(scores))], best


def _tags(name: str, values: dict[str, Any]) -> list[str]:
    tags = as_texts(unpacked(values[name]))
    if header_key(name) in ("tags", "태그") or name.endswith("[]"):
        tags = [part for tag in tags for part in re.split("[,;|]", tag)]
    return [" ".join(tag.split()) for tag in tags if tag.strip()]
