"""The client's calls for evals."""

from jobmill.producers.backend import Backend


class EvalCalls:
    _backend: Backend


class AsyncEvalCalls:
    _client: EvalCalls
