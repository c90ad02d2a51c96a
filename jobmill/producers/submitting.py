"""What every operation that submits jobs shares, and those that submit a user's kind."""

import os
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any, ClassVar, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainValidator

from jobmill.errors import InputError
from jobmill.files.sources import STDIN
from jobmill.handlers.inputs import (
    Encoder,
    KindEncoder,
    KindInput,
    encoder_for,
    labelled,
    read_strictly,
)
from jobmill.kinds.catalog import BUILT_IN, LINK
from jobmill.llm import local
from jobmill.producers.backend import Backend
from jobmill.producers.batches import Budget, JobView, read_job
from jobmill.producers.handles import Batch, Job, view_of
from jobmill.producers.idempotency import Key, earlier_request
from jobmill.producers.inputs import Files, Spool, as_inputs, with_metadata_columns
from jobmill.producers.operation import Flag, Http, Only, Operation, Runs
from jobmill.producers.submission import Submission, submit_job
from jobmill.schemas.callers import Role
from jobmill.schemas.kinds import Kind, resolved
from jobmill.schemas.metadata import checked_metadata, key_value_pairs
from jobmill.schemas.records import BatchStatus, KindInfo, Priority
from jobmill.schemas.sessions import check_text
from jobmill.schemas.sources import is_source
from jobmill.schemas.text import whole_characters
from jobmill.schemas.values import plural
from jobmill.store.ids import is_single
from jobmill.store.jobs import batches
from jobmill.store.jobs.spec import BatchSpec, encode_follow_ups
from jobmill.store.memory import footprint

T = TypeVar("T")

MAX_CHAIN = 10
MAX_INPUTS_A_REQUEST = 100_000

Chain = Kind | str | Sequence[Kind | str]
Inputs = Annotated[
    Iterable[T] | AsyncIterable[T] | str | os.PathLike[str] | Files,
    PlainValidator(as_inputs),
    Flag("FILE", read=Files.named, repeats=True),
]
Fresh = Annotated[bool, Field(description="Start anew, and bypass the cache.")]
InSession = Annotated[
    str | None,
    Field(description="Its jobs run one at a time, and their handler can keep state there."),
    Flag("ID"),
]
AsItIs = PlainValidator(lambda given: given)
"""For a field that the operation checks itself, when it has what that takes."""


def listed_inputs(item: Any) -> Http:
    """Over HTTP, a list of these or a form's files."""
    limits = Field(min_length=1, max_length=MAX_INPUTS_A_REQUEST, fail_fast=True)
    return Http(Annotated[list[item], limits], takes_files=True)


def checked_model(name: str | None) -> str | None:
    if name is not None:
        check_text("A model's name", name, 300)
    return name


class Submit(Operation):
    """The options of every job, and the steps by which a subclass's `run` submits its own."""

    role = Role.SUBMIT
    location: ClassVar[str | None] = "/batches/{id}"
    keys_requests: ClassVar[bool] = True
    """Over HTTP, a key belongs to the route and stands for the whole request."""

    model: Annotated[str | None, AfterValidator(checked_model), Flag("NAME")] = None
    """The model at the workers' provider. Default: MODEL_NAME, or else the workers'."""
    metadata: Annotated[
        Mapping[str, Any] | None,
        PlainValidator(checked_metadata),
        Flag("KEY=VALUE", read=lambda pairs, _: dict(key_value_pairs(pairs)), repeats=True),
        Http(dict[str, Any]),
    ] = None
    """Your own data for records and events. It is never sent to the model, nor part of the cache's
    key."""
    priority: Priority | None = None
    """Whether its jobs wait with high, normal or low priority. A command that resumes a batch sets
    this anew. Default: normal."""
    then: Annotated[Chain | None, AsItIs, Flag("KIND", repeats=True), Http(str | list[str])] = None
    """A kind to run on the finished record, or several, each on the one before."""
    key: Annotated[
        str | None,
        BeforeValidator(str),
        Flag("KEY"),
        Http(Annotated[str, Field(min_length=1, max_length=255)]),
    ] = None
    """Submitting this key again gives the same work. Over HTTP it has at most 255 characters."""
    link: Annotated[Any, Only("python")] = None
    """A signature of your own Celery app, to call with the finished record."""

    _request_key: Key | None = None

    @property
    def needs_real_redis(self) -> bool:
        return False

    def perform(self: Runs[T], backend: Backend) -> T:
        request = cast(Submit, self)
        backend.caller.require(request.role)
        if request.key and request.keys_requests and backend.adapter.request:
            route, content = backend.adapter.request()
            earlier = earlier_request(backend.store, f"{route} {request.key}", content)
            if isinstance(earlier, str):
                view = view_of(backend, earlier)
                return cast(T, view.job(earlier) if is_single(earlier) else view.batch())
            request._request_key = earlier
        return self.run(backend)

    def reply(self, backend: Backend, result: Any) -> BatchStatus:
        return batches.read_status(backend.store, result.id)

    def check_repeatable(self, backend: Backend) -> None:
        """As a schedule of it is added. Raises `InputError` for what no run could do."""

    def spec_for(self, backend: Backend, spec: BatchSpec) -> BatchSpec:
        """With the options of every job."""
        notice = None if self.link is None else resolved(BUILT_IN[LINK].encoder)(self.link)
        paths = backend.adapter.sources
        return replace(
            spec,
            metadata=dict(self.metadata or {}),
            model=self.model,
            priority=self.priority or "normal",
            follow_ups=encode_follow_ups(_chain(backend, self.then), notice),
            sources=[os.path.realpath(it) for it in paths if it != STDIN and not is_source(it)],
        )

    def announce(self, backend: Backend, spec: BatchSpec, doing: str, sample: str = "") -> None:
        """A command's first line, which says who will see the text. `sample` is some of that."""
        if backend.adapter.face != "command":
            return
        if is_local := backend.runs_local_model:
            local.require_extra()
        model = backend.model_for(spec) or "the first worker's model"
        if providers := " and ".join(backend.providers_for(spec)):
            line = f"{doing} with {model} {'on' if is_local else 'at'} {providers}."
        else:
            line = f"{doing} with {model}. No worker is alive yet, so the provider isn't known."
        if BUILT_IN.get(spec.kind, Kind).falls_back and (fallbacks := backend.fallbacks_for(spec)):
            line += f" If that is down: {', then '.join(fallbacks)}."
        if is_local and (warning := local.language_warning(backend.settings.local_model, sample)):
            backend.notify(warning)
        backend.adapter.narrate(line)

    def batch_key(
        self,
        backend: Backend,
        spec: BatchSpec,
        content: str,
        *,
        fresh: bool,
        jobs: Spool | None = None,
    ) -> Key | None:
        """The caller's. A command that has none takes its `content`, so that a repeat resumes."""
        if backend.adapter.face != "command":
            return self._request_key or Key.for_batch(self.key)
        reuse: Any = "never" if fresh else "always"
        return Key.for_batch(self.key, reuse) or Key.for_content(content, spec, reuse, jobs)

    def send_batch(
        self, backend: Backend, spec: BatchSpec, jobs: Iterable[bytes], key: Key | None
    ) -> str:
        """Store the encoded jobs, or those that a resumed batch lacks. Returns the batch's id."""
        adapter = backend.adapter
        if adapter.face == "http" and not spec.reading and not isinstance(jobs, Spool):
            # Asked for the whole batch, so that a full Redis leaves no half of one behind.
            jobs = list(jobs)
            backend.admission.admit(sum(map(footprint, jobs)), len(jobs), is_patient=False)
        if adapter.face != "command":
            backend.start_worker(needs_model=spec.needs_model)
        submission = Submission(backend, spec, key)
        batch = submission.batch
        adapter.on_open(batch.id)
        for files in (value for _, value in self if isinstance(value, Files)):
            files.opened(backend, batch.id)
        if submission.resumed:
            ended = f"{batch.counts.ended:,} of its jobs have ended"
            adapter.narrate(f"Resuming batch {batch.id}: {ended}. --fresh starts a new one.")
            if batch.prompt_version != spec.prompt_version:
                adapter.narrate("It keeps the prompt's wording that it began with.")
        elif not adapter.detaches:
            adapter.narrate(f"Batch {batch.id}.")
        if adapter.face == "command" and batch.state != "finished" and not adapter.detaches:
            # Only now, so that a finished batch costs no worker. Starting one parks the batch.
            backend.start_worker(needs_model=spec.needs_model)
            batches.resume(backend.store, batch.id)
        submission.send_all(jobs)
        return batch.id


class SubmitOne(Submit):
    """Submits one job on its own."""

    location = "/jobs/{id}"

    def reply(self, backend: Backend, result: Any) -> JobView:  # type: ignore[override]
        return read_job(backend, result.id)

    def make_ready(self, backend: Backend, encoded: bytes, *, needs_model: bool = True) -> None:
        if backend.adapter.face == "http":
            backend.admission.admit(footprint(encoded), is_patient=False)
        if not backend.adapter.detaches:
            backend.start_worker(needs_model=needs_model)

    def submit(self, backend: Backend, encoder: Encoder[Any], value: Any, place: str) -> Job:
        item = _read(backend, encoder, value, place)
        if item.problem:
            raise InputError(item.problem)
        self.make_ready(backend, encoded := encoder.encode(item, 1))
        key = self._request_key or Key.for_job(self.key)
        return Job(backend, submit_job(backend, self.spec_for(backend, encoder.spec), encoded, key))


class SubmitRows(Submit):
    """Submits a job for each item of an iterable, or for each row of some files."""

    name: Annotated[str, Field(max_length=200), Flag("TEXT")] = ""
    """Shown in lists. Default: the files' names."""
    fresh: Fresh = False
    budget: Budget = None

    def rows(
        self, backend: Backend, encoder: Encoder[Any], inputs: Any, place: str
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each input as the encoder has read it, with its columns if it is from a file."""
        from jobmill.files.tickets import ReadOptions

        options = ReadOptions.model_validate(dict(self))
        if not isinstance(inputs, Files):
            if given := options.model_dump(exclude_defaults=True, by_alias=True):
                raise InputError(f"{min(given)} is for reading files. Give a file, or drop it.")
            numbered = enumerate(inputs)
            return ((_read(backend, encoder, item, place, n), {}) for n, item in numbered)
        if isinstance(encoder, KindEncoder):
            rows = _as_inputs(encoder, inputs.rows(backend, options, encoder.info.input_schema))
        else:
            rows = inputs.rows(backend, options)
        return with_metadata_columns(rows, options.metadata_columns)

    def submit(
        self, backend: Backend, encoder: Encoder[Any], inputs: Any, place: str, doing: str
    ) -> Batch:
        """`place` names the field that holds the inputs. `doing` ends in a noun for them."""
        rows = enumerate(self.rows(backend, encoder, inputs, place), 1)
        jobs = (encoder.encode(item, number) for number, (item, _) in rows)
        if not isinstance(inputs, Files):
            key = self.key if backend.adapter.face == "python" else None
            spec = replace(encoder.spec, name=self.name or whole_characters(key or "")[:200])
            spec = self.spec_for(backend, spec)
            stream_key = self.batch_key(backend, spec, "", fresh=self.fresh)
            return Batch(backend, self.send_batch(backend, spec, jobs, stream_key))
        with closing(Spool(is_worded=bool(encoder.spec.without_wording))) as spool:
            for job in jobs:
                spool.append(job)
            spec = self.spec_for(backend, inputs.described(replace(encoder.spec, name=self.name)))
            verb, _, noun = doing.rpartition(" ")
            self.announce(backend, spec, f"{verb} {plural(len(spool), noun)}", inputs.sample)
            version = encoder.info.version if isinstance(encoder, KindEncoder) else ""
            file_key = self.batch_key(
                backend, spec, spool.content + version, fresh=self.fresh, jobs=spool
            )
            return Batch(backend, self.send_batch(backend, spec, spool, file_key))


class SubmitJob(SubmitOne):
    """Submit one job of a kind of your own. In Python, a kind is itself or its name."""

    route = "POST /kinds/{kind}/jobs"

    kind: Annotated[Kind | str, AsItIs, Http(str)] = Field(kw_only=False)
    input: Any = Field(kw_only=False, examples=[{"description": "Hi."}])
    """As the kind's input says. It may also have an `id` and `metadata`."""
    fresh: Fresh = False
    budget: Budget = None
    session: InSession = None

    def run(self, backend: Backend) -> Job:
        encoder = encoder_for(
            self.kind, backend.settings, backend.offers, self.fresh, self.budget, self.session
        )
        return self.submit(backend, encoder, self.input, "input")


class SubmitMany(SubmitRows):
    """Run a kind of job of your own on every row of a file, or on a stream of inputs.

    Columns fill the input's fields of the same name. Running the same command again resumes its
    batch.
    """

    route = "POST /kinds/{kind}/batches"

    kind: Annotated[Kind | str, AsItIs, Http(str)] = Field(kw_only=False)
    inputs: Annotated[Inputs[Any], listed_inputs(Any)] = Field(kw_only=False)
    id_column: str | None = None
    """The column that holds each row's id. Default: id."""
    encoding: Annotated[str | None, Flag("NAME")] = None
    """Such as cp949, if the guess is wrong."""
    metadata_column: tuple[str, ...] = ()
    """A column to carry into each record, and to keep from the model."""
    session: InSession = None

    def run(self, backend: Backend) -> Batch:
        encoder = encoder_for(
            self.kind, backend.settings, backend.offers, self.fresh, self.budget, self.session
        )
        doing = f"Running {encoder.spec.kind} on row"
        return self.submit(backend, encoder, self.inputs, "inputs", doing)


class Kinds(BaseModel):
    kinds: list[KindInfo]


class ListKinds(Operation):
    """The kinds that the live workers' plug-ins add, and the input that each takes."""

    role = Role.READ
    route = "GET /kinds"

    def run(self, backend: Backend) -> Kinds:
        found = {kind.name: kind for offer in backend.offers() for kind in offer.user_kinds}
        return Kinds(kinds=[found[name] for name in sorted(found)])


def _chain(backend: Backend, then: Chain | None) -> BatchSpec | None:
    """The first of these kinds, with each of the others following the one before."""
    kinds = then if isinstance(then, list | tuple) else [then] if then is not None else []
    if len(kinds) > MAX_CHAIN:
        raise InputError(f"`then` takes at most {MAX_CHAIN} kinds.")
    following = None
    for kind in reversed(kinds):
        spec = encoder_for(kind, backend.settings, backend.offers).spec
        backend.check_offered(spec)
        following = replace(spec, follow_ups=encode_follow_ups(following))
    return following


def _read(
    backend: Backend, encoder: Encoder[Any], value: Any, place: str, index: int | None = None
) -> Any:
    """Over HTTP, as with the rest of a body, a bad input or an unknown key refuses the request."""
    if backend.adapter.face != "http":
        return encoder.read(value, backend.notify_once)
    try:
        return read_strictly(encoder, value)
    except InputError as error:
        place = f"body.{place}" if index is None else f"body.{place}[{index}]"
        raise InputError(f"{place.rstrip('.')}: {error}") from None


def _as_inputs(
    encoder: KindEncoder, rows: Iterator[tuple[Any, dict[str, Any]]]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    for row, columns in rows:
        item = KindInput(problem=row.problem) if row.problem else encoder.read_json(row.fields)
        if item.problem and not row.problem:
            item.problem = f"{row.place}: {item.problem}"
        yield labelled(item, {"id": row.id}), columns
