"""Which column of a suite is what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase

from jobmill.files.notices import quoted
from jobmill.files.record import header_key, spelled_like
from jobmill.kinds.eval.cases import (
    BadCase,
)

_words = str.split

# Each in order of preference: beside `expected`, a column `answer` is some model's answer.
_QUESTIONS = _words(
    "tickettext q question questions questiontext input inputs prompt query userinput problem"
    " instruction messages conversation conversations dialogue dialog ticket text body document"
    " article description 질문 문제 문항 질의 입력 프롬프트 문의 문의내용 대화 본문 내용 contents"
)
_GOLDS = _words(
    "targetscores gold goldanswer expected expectedoutput expectedanswer expectedresponse ideal"
    " idealanswer groundtruth correctanswer answerkey referenceanswer 정답 모범답안 기대답변 기대값"
    " a answer answers target targets reference references correct summary highlights label output"
    " completion response solution rubric 답 답변 답안 요약 출력"
)
_CONTEXTS = _words("context contexts passage instruction 지문 문맥")
_TITLES = _words("subject title 제목")
_TITLED = _words("body description 문의내용 본문 내용")
_CHOICES = _words("choices options 보기 선택지")
_CHOICE = re.compile(r"(?:choice|option|보기|선택지)(?:\d+|[a-z])")
_TAGS = _words("tags tag category subject topic difficulty 태그 분류 유형 카테고리 난이도")
_IDS = _words("id caseid testid questionid taskid uid fname no 번호")
_SYSTEMS = _words("system systemprompt systeminstruction")
_TURNS = _words("turns")
_TOOL_COLUMNS = {
    "required": _words("requiredtools expectedtools mustcall"),
    "forbidden": _words("forbiddentools mustnotcall"),
    "results": _words("toolresults"),
}
_ASSERTION = re.compile(r"__expected\d*", re.IGNORECASE)

KNOWN_NAMES = frozenset(
    [*_QUESTIONS, *_GOLDS, *_CONTEXTS, *_CHOICES, *_TAGS, *_IDS, *_TURNS, "vars", "assert"]
)


@dataclass(frozen=True, kw_only=True)
class SuiteColumns:
    """How to read a suite, where the usual names don't tell."""

    question: Sequence[str] = ()
    """Several columns are joined."""
    gold: Sequence[str] = ()
    """Each column holds a right answer."""
    tags: Sequence[str] = ()
    id: str | None = None
    answer: str | None = None
    """Holds ready answers."""
    first_choice: int | None = None
    """The number of the first choice, where golds are numbers."""
    encoding: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.question, *self.gold, *self.tags, *filter(None, [self.id, self.answer])]


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    question: list[str]
    gold: list[str]
    assertions: list[str]
    choices: list[str]
    tags: list[str]
    system: list[str]
    id: list[str]
    answer: list[str]
    turns: list[str]
    tools: dict[str, list[str]]

    def __str__(self) -> str:
        roles = {
            "question": self.question,
            "answer": self.answer,
            "gold": self.gold + self.assertions,
            "choices": self.choices,
            "system prompt": self.system,
            "turns": self.turns,
            "tools": [name for names in self.tools.values() for name in names],
            "tags": self.tags,
            "id": self.id,
        }
        used = {"__threshold", "copy_of", *(name for names in roles.values() for name in names)}
        roles["not used"] = [name for name in self.names if name not in used]
        return "; ".join(f"{role}: {quoted(names, 8)}" for role, names in roles.items() if names)


def find_layout(names: Sequence[str], given: SuiteColumns) -> Layout:
    free = _Names(names)
    question = free.named(given.question, "--question-column")
    gold = free.named(given.gold, "--gold-column")
    tags = free.named(given.tags, "--tag-column", required=False)
    case_id = free.named([given.id] if given.id else [], "--id-column")
    answer = free.named([given.answer] if given.answer else [], "--answer-column")

    assertions = [name for name in free.left if _ASSERTION.fullmatch(name) or name == "assert"]
    free.left = [name for name in free.left if not name.startswith("__") and name != "assert"]
    choices = free.first(_CHOICES) or free.lettered() or free.matching(_CHOICE)
    if not question:
        question = free.first(_QUESTIONS)
        if question and header_key(question[0]) in _TITLED:
            question = free.first(_TITLES) + question
        if question:
            question = free.first(_CONTEXTS) + question
    if gold:
        assertions = []
    elif not assertions:
        gold = free.first(_GOLDS, numbered=True)
    if not given.tags:
        tags = [name for key in _TAGS for name in free.first([key])]
        tags += [name for name in names if name.startswith("__metadata:")]
    case_id = case_id or free.first(_IDS)
    system = free.first(_SYSTEMS)
    turns = free.first(_TURNS)
    tools = {role: free.first(keys) for role, keys in _TOOL_COLUMNS.items()}
    if not question and not turns and assertions and len(free.left) == 1:
        question = free.left
    if not question and not turns:
        raise BadCase(
            f"no column looks like the question. The columns are {quoted(names) or 'none'}. "
            "Call one `question`, or name it with --question-column."
        )
    return Layout(
        names, question, gold, assertions, choices, tags, system, case_id, answer, turns, tools
    )


class _Names:
    """A record's column names, each of which can be given one role."""

    def __init__(self, names: Sequence[str]) -> None:
        self.all = names
        self.left = list(names)

    def named(self, wanted: Sequence[str], flag: str, required: bool = True) -> list[str]:
        found = []
        for name in wanted:
            if (column := spelled_like(name, self.all)) is not None:
                found.append(column)
            elif required:
                raise BadCase(
                    f"{flag} names {quoted([name])}, but the columns are {quoted(self.all)}."
                )
        return self._take(found)

    def first(self, keys: Sequence[str], numbered: bool = False) -> list[str]:
        """The columns under the first key that has any: `answer`, or `answer1`, `answer2`..."""
        for key in keys:
            if found := self.matching(re.compile(key + r"\d*" * numbered)):
                return found
        return []

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        return self._take([name for name in self.left if pattern.fullmatch(header_key(name))])

    def lettered(self) -> list[str]:
        """Columns A, B, C..."""
        by_key = {header_key(name): name for name in self.left}
        found = [by_key[letter] for letter in takewhile(by_key.__contains__, ascii_lowercase)]
        return self._take(found) if len(found) > 1 else []

    def _take(self, names: list[str]) -> list[str]:
        self.left = [name for name in self.left if name not in names]
        return names
