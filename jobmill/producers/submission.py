"""The one path by which jobs of any kind get into Redis: alone, or as a stream in chunks."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import orjson

from jobmill import tracing
from jobmill.errors import RedisFullError
from jobmill.handlers.inputs import encoded_under, options_digest
from jobmill.kinds.catalog import BUILT_IN
from jobmill.producers.admission import Backlog
from jobmill.producers.backend import Backend
from jobmill.producers.idempotency import Key, KeyReused, require_same
from jobmill.store import sessions
from jobmill.store.ids import new_job_id
from jobmill.store.jobs import batches, remote_batches
from jobmill.store.jobs.erased_tickets import Screen
from jobmill.store.jobs.records import PAGE
from jobmill.store.jobs.spec import BatchSpec
from jobmill.store.memory import footprint

CHUNK_FOOTPRINT = 1_000_000
LONGEST_GATHER_SECONDS = 0.1


def submit_job(
    backend: Backend,
    spec: BatchSpec,
    encoded: bytes,
    key: Key | None = None,
    unused_id: str | None = None,
) -> str:
    """Store one job on its own, and return its id."""
    store, encoded = backend.store, batches.with_metadata(encoded, spec.metadata)
    chosen_model, spec = spec.model, _prepared(backend, spec, key)
    if spec.follow_ups:
        spec = replace(spec, metadata=batches.decode_input(encoded)[0].get("metadata", {}))
    backend.admission.admit(footprint(encoded))
    job_id = key.job_id(store, spec) if key else unused_id or new_job_id()
    digest = hashlib.sha256(encoded).hexdigest() if key else None
    with _submission_span(backend, spec) as span:
        span.note({"jobmill.job.id": job_id, "jobmill.batch.id": job_id})
        batches.submit_single(
            store, job_id, _in_trace(spec, span), encoded, digest, Screen.of(store, spec, BUILT_IN)
        )
    if key:
        stored = batches.read_batch(store, job_id)
        require_same(stored, spec)
        is_reworded = stored.options != spec.options
        if is_reworded and spec.asked(stored.options) == spec.asked(spec.options):
            encoded = encoded_under(options_digest(stored.options), encoded)
            digest = hashlib.sha256(encoded).hexdigest()
        if stored.inputs_digest not in (None, digest) or chosen_model not in (None, stored.model):
            raise KeyReused(job_id)
    return job_id


class Submission:
    """Sends a batch's encoded jobs in order, passing over those that Redis has already."""

    def __init__(self, backend: Backend, spec: BatchSpec, key: Key | None = None) -> None:
        store, spec = backend.store, _prepared(backend, spec, key)
        named = (key.identity(store, spec), key.reuse) if key else ()
        spec = replace(spec, providers=backend.provider_ids(spec)) if key else spec
        with _submission_span(backend, spec) as span:
            spec = _in_trace(spec, span)
            try:
                batch_id, self.resumed = batches.open_batch(store, spec, *named)
            except RedisFullError:
                backend.admission.admit(0)  # Not before, since finding a batch takes no room.
                batch_id, self.resumed = batches.open_batch(store, spec, *named)
            span.note({"jobmill.batch.id": batch_id})
        self.batch = batches.read_batch(store, batch_id)
        """As it stood before anything was sent."""
        if self.resumed:
            require_same(self.batch, spec)
            backend.caller.require_owner(self.batch.submitted_by, f"Batch {batch_id}")
            is_admin = backend.caller.is_admin
            batches.resume(
                store, batch_id, spec.budget_usd, spec.price, spec.priority, is_admin=is_admin
            )
            remote_batches.choose(store, batch_id, spec.provider_batch)
        self._backend, adapter = backend, backend.adapter
        is_hurried = adapter.detaches or adapter.is_scheduled or adapter.face == "http"
        voices = None if is_hurried else adapter.narrate, backend.notify
        is_beside = backend.is_embedded or adapter.is_scheduled
        self._backlog = Backlog(store, batch_id, *voices, is_beside_a_worker=is_beside)
        self._screen = Screen.of(store, spec, BUILT_IN)
        self._metadata = spec.metadata
        is_reworded = self.batch.options != spec.options
        self._own_wording = options_digest(self.batch.options) if is_reworded else None
        self._compared = 0 if key and key.covers_inputs else self.batch.counts.total
        self._hash = hashlib.sha256()
        self._most_bytes = min(backend.admission.largest_chunk(), CHUNK_FOOTPRINT)
        self._sent = 0
        self._chunk: list[bytes] = []
        self._chunk_bytes = 0
        self._sent_at = time.monotonic()

    def _add(self, encoded: bytes) -> bool:
        """Return whether it is time to flush."""
        if self._own_wording:
            encoded = encoded_under(self._own_wording, encoded)
        self._chunk.append(encoded := batches.with_metadata(encoded, self._metadata))
        self._chunk_bytes += footprint(encoded)
        is_full = self._chunk_bytes >= self._most_bytes or len(self._chunk) == PAGE
        return is_full or time.monotonic() > self._sent_at + LONGEST_GATHER_SECONDS

    def _flush(self, *, seal: bool = False) -> None:
        chunk, size, first = self._chunk, self._chunk_bytes, self._sent
        self._chunk, self._chunk_bytes, self._sent = [], 0, first + len(chunk)
        batch, stored_total = self.batch, self.batch.counts.total
        for number, encoded in enumerate(chunk, first + 1):
            self._hash.update(encoded)
            if number == self._compared and self._hash.hexdigest() != batch.inputs_digest:
                raise KeyReused(batch.id)
        if (seal and self._sent < stored_total) or (batch.is_sealed and self._sent > stored_total):
            raise KeyReused(batch.id)
        stored: Sequence[bytes] = chunk
        if self._sent > stored_total:
            stored = chunk and self._backlog.make_room(first, chunk)
            self._backend.admission.admit(size, len(chunk), batch_id=batch.id)
        if self._sent > stored_total or seal:
            store, digest = self._backend.store, self._hash.hexdigest()
            batches.submit(
                store, batch.id, first, chunk, stored, seal=seal, digest=digest, screen=self._screen
            )
        if seal and self._screen and (count := self._screen.left_out):
            self._backend.notify(f"Leaving out {count:,} of {self._sent:,} inputs: erased earlier.")
        self._sent_at = time.monotonic()

    def send_all(self, inputs: Iterable[bytes]) -> None:
        try:
            for encoded in inputs:
                if self._add(encoded):
                    self._flush()
            self._flush(seal=True)
        except Exception as error:
            # A stream that breaks off gives its caller no handle, so the error carries the id.
            if not self.batch.is_sealed:
                error.add_note(f"Batch {self.batch.id} stays open until resumed or cancelled.")
            raise


def _submission_span(backend: Backend, spec: BatchSpec) -> tracing.Span:
    tracing.set_up(backend.notify)
    about, parent = {"jobmill.kind": spec.kind}, tracing.caller.get()
    return tracing.tracer.start(f"submit {spec.kind}", about, "PRODUCER", parent=parent)


def _in_trace(spec: BatchSpec, span: tracing.Span) -> BatchSpec:
    carrier = span.carrier()
    return replace(spec, trace_context=orjson.dumps(carrier).decode()) if carrier else spec


def _prepared(backend: Backend, spec: BatchSpec, key: Key | None) -> BatchSpec:
    backend.await_turn()
    if spec.session and not backend.caller.is_admin:
        owner = sessions.claim(backend.store, spec.session, backend.caller.name or "")
        backend.caller.require_owner(owner, "This session")
    digest = key.request_digest if key else None
    return replace(backend.completed(spec), request_digest=digest, submitted_by=backend.caller.name)
