"""Taking a schedule's steps in the test's own process, while the workers keep off it."""

from contextlib import contextmanager

from jobmill.producers import scheduling
from jobmill.store.lease import Lease
from tests.support.waiting import eventually


@contextmanager
def attending(mill, name):
    lease = Lease(mill.store, mill.store.keys.SCHEDULER + name, "test", 600)
    eventually(lease.take)
    backend = mill.client()._backend
    try:
        yield lambda: scheduling._Attendant(backend, name).step()
    finally:
        lease.release()
