"""Reads docker-compose.yml, and runs its commands as plain processes."""

import os
import re
import socket
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def services(**variables):
    def fill(found):
        name, sign, fallback = found.groups()
        assert name in variables or sign == "-", f"{name} is required"
        return variables.get(name, fallback)

    def walk(value):
        if isinstance(value, dict):
            return {key: walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        return re.sub(r"\$\{(\w+):([-?])(.*?)\}", fill, value) if isinstance(value, str) else value

    return walk(yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"])


class Stack:
    """Only what a container would supply is changed: paths, the host's name and the ports."""

    def __init__(self, mill, **variables):
        self.mill = mill
        self.services = services(**variables)
        self.redis_port, self.server_port = free_port(), free_port()
        self._outside = {
            "/etc/redis/redis.conf": ROOT / "deploy/redis.conf",
            "/app/worker_health.py": ROOT / "deploy/worker_health.py",
            "/data": mill.folder / ".jobmill",
            "redis:6379": f"127.0.0.1:{self.redis_port}",
            "redis-cli": f"redis-cli -p {self.redis_port}",
            "8000": self.server_port,
        }

    def start(self, name, command=None, **popen):
        service = self.services[name]
        words = [self._translate(word) for word in command or service["command"]]
        if words[0] == "redis-server":
            words += ["--bind", "127.0.0.1", "--port", self.redis_port]
        env = dict.fromkeys(self.mill.env)
        env |= {
            key: self._translate(v) for key, v in service["environment"].items() if v is not None
        }
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return self.mill.start(*words, command=[], env=env, **popen)

    def up(self, name):
        with (self.mill.folder / f"{name}.log").open("a") as log:
            return self.start(name, stdout=log, stderr=log)

    def health(self, name):
        """The exit status of a service's own health check."""
        form, *words = self.services[name]["healthcheck"]["test"]
        check = self.start(name, ["sh", "-c", *words] if form == "CMD-SHELL" else words)
        check.communicate()
        return check.returncode

    def _translate(self, text):
        pattern = "|".join(map(re.escape, self._outside))
        return re.sub(pattern, lambda found: str(self._outside[found[0]]), text)
