"""Starts commands, workers and servers by forking a process that has made their imports.

Those imports are most of what a start costs, and the tests make hundreds of starts. Each child is
a whole process with its own environment, folder and streams, and runs `jobmill` from its top.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from functools import cache

IMPORTED = (
    *("jobmill.cli", "jobmill.client", "jobmill.server.app", "jobmill.workers.worker"),
    *("celery.apps.worker", "genai_prices.data", "jsonschema", "kombu.transport.redis"),
    *("smolagents", "uvicorn"),
)


class Forked(subprocess.Popen):
    """`python -m jobmill`. `inherited` is the part of `env` that a module may read as it loads."""

    def __init__(self, args, inherited, **options):
        self._template = _template(tuple(sorted(inherited.items())))
        super().__init__(args, **options)

    def _execute_child(self, args, _program, _preexec, _close, _pass, cwd, env, *rest):
        pipes = rest[3:9]
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = json.dumps([args, str(cwd), env]).encode()
            streams = [pipes[0], pipes[3], pipes[5]]
            socket.send_fds(self._template, [request], [theirs.fileno(), *streams])
        self._close_pipe_fds(*pipes)
        self.pid = int(self._news.recv(20))

    def poll(self):
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def wait(self, timeout=None):
        if self.returncode is None:
            self._news.settimeout(timeout)
            try:
                self.returncode = int(self._news.recv(20, socket.MSG_PEEK))
            except (BlockingIOError, TimeoutError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
        return self.returncode

    def __del__(self):
        self._news.close()


@cache
def _template(environment):
    """It ends when this process does, as its socket is then closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__]
        process = subprocess.Popen(command, env=dict(environment), stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each_request():
    """Returns only in a child, with its request."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (received := socket.recv_fds(requests, 1_000_000, 4))[0]:
        request, (news, *streams) = received[:2]
        if os.fork():
            for descriptor in news, *streams:
                os.close(descriptor)
            continue
        # Only a parent learns a process's exit status, so each child has one that passes it on.
        requests.detach()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if child := os.fork():
            try:
                os.closerange(min(streams), max(streams) + 1)
                os.write(news, b"%d" % child)
                os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            finally:
                os._exit(0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for descriptor in news, *streams:
            os.close(descriptor)
        return json.loads(request)
    os._exit(0)


if __name__ == "__main__":
    for module in IMPORTED:
        importlib.import_module(module)
    gc.freeze()
    sys.argv[1:], folder, variables = _fork_for_each_request()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.update(variables)
    runpy.run_module("jobmill", run_name="__main__", alter_sys=True)
