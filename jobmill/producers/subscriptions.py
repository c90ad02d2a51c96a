"""The client's calls for subscribing to the topic."""

from jobmill.producers.backend import Backend


class SubscribeCalls:
    _backend: Backend


class AsyncSubscribeCalls:
    _client: SubscribeCalls
