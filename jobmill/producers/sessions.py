"""The client's calls for stateful runs and sessions."""

from jobmill.producers.backend import Backend


class SessionCalls:
    _backend: Backend


class AsyncSessionCalls:
    _client: SessionCalls
