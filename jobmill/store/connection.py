"""The one place that builds Redis clients, and how they ride out an outage or a failover."""

import math
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

import orjson
import redis
from redis import exceptions
from redis.sentinel import MasterNotFoundError

from jobmill.errors import InputError, RedisFullError, UnavailableError
from jobmill.schemas.callers import DEFAULT_TEAM
from jobmill.schemas.records import newer_format
from jobmill.store import scripts
from jobmill.store.keys import WRITES, Keys, team_of_lasting
from jobmill.store.sentinel import SentinelService
from jobmill.waiting import backoff

T = TypeVar("T")

SOCKET_TIMEOUT_SECONDS = 5
LONGEST_BLOCK_SECONDS = 2
NOTICEABLE_SECONDS = 1
REPLICA_CHECK_SECONDS = 1
LOST_REPLICA_SECONDS = 45
"""A primary that loses its replicas may be cut off, and a failover takes less time than this."""
OLDEST_REDIS = 7

_PASSING_ERRORS = (exceptions.ConnectionError, exceptions.TimeoutError)
_PASSING_REFUSALS = ("BUSY ", "MISCONF ", "NOREPLICAS ")
_POOL_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": SOCKET_TIMEOUT_SECONDS,
    "socket_connect_timeout": 2,
    "max_connections": 10_000,
}


@dataclass
class Guard:
    """Keeps a process that is connected already from going on with an emptied Redis."""

    expects: Literal["format", "archive", None] = None
    """What Redis must still have for a script to run."""
    on_emptied: Callable[[], None] = lambda: None
    """Called where it hasn't. It raises, or returns once Redis has that again."""


class Store:
    """One team's records in Redis, and its part of the archive. Safe to share between threads.

    Whatever is given a store reads and writes that team's data alone.

    A command that gets no reply is repeated for `patience` seconds, so everything sent through
    here must be safe to replay. Until Redis has answered once, `first_patience` applies.
    """

    def __init__(
        self,
        url: str,
        *,
        patience: float = 60,
        first_patience: float = 0,
        replicas: int | None = 0,
        archive_location: str | None = None,
    ) -> None:
        self.url = url
        self.team, self.keys = DEFAULT_TEAM, Keys()
        self.patience = patience
        self.replicas = replicas
        """How many must have a write of `run_replicated`. None is one, where Redis has any."""
        self.archive_location = archive_location
        """Where this process looks first for what has left Redis."""
        self.on_outage: Callable[[str], None] | None = None
        self.lasting_problem: Callable[[], str | None] | None = None
        """Asked during an outage. What it names ends the wait, and is the error's message."""
        self.guard = Guard()
        self._first_patience = first_patience
        self._has_answered = self._is_suitable = False
        self._replicas_found, self._replicas_found_at = 0, -math.inf
        self._in_outage = False
        self._script_hashes: dict[tuple[str, str], str] = {}
        try:
            self.sentinel = SentinelService.from_url(url)
            if self.sentinel:
                pool = self.sentinel.pool(**_POOL_OPTIONS)
            else:
                pool = redis.ConnectionPool.from_url(url, **_POOL_OPTIONS)
            pool.connection_class(**pool.connection_kwargs)  # Only this checks the URL's options.
        except ValueError as error:
            raise InputError(f"Bad setting JOBMILL_REDIS_URL: {error}") from None
        except (TypeError, exceptions.RedisError) as error:
            tls_scheme = "rediss+sentinel" if "+sentinel://" in url else "rediss"
            raise InputError(
                f"Bad setting JOBMILL_REDIS_URL: {str(error).rpartition('() ')[2]}. Remove that "
                f"option. For TLS, start the URL with {tls_scheme}://."
            ) from None
        self.redis: Any = _Client(self._insist, connection_pool=pool)

    @property
    def address(self) -> str:
        """Where Redis is, without the password."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def for_team(self, team: str) -> Self:
        """Another team's, over the same connections. Raises `InputError` for a bad name."""
        if team == self.team:
            return self
        other = copy(self)
        other.team, other.keys = team, Keys(team)
        return other

    def unguarded(self) -> Self:
        """The default team's, for those who set up a Redis that is empty."""
        other = copy(self.for_team(DEFAULT_TEAM))
        other.guard = Guard()
        return other

    def all_teams(self) -> list[Self]:
        """For the fleet's background duties. The default team's comes first."""
        others = sorted(name.decode() for name in self.redis.smembers(self.keys.TEAMS))
        return [self.for_team(team) for team in (DEFAULT_TEAM, *others)]

    def run(self, script: str, args: Mapping[str, Any], *bulk: bytes | str) -> Any:
        """Run `lua/<script>.lua`. An argument that is None reaches Lua as nil."""
        send = self.redis.execute_command
        return self._with_scripts(script, lambda: send(*self._call(script, args), *bulk))

    def replicas_needed(self) -> int:
        if self.replicas is not None:
            return self.replicas
        if time.monotonic() > self._replicas_found_at + REPLICA_CHECK_SECONDS:
            info, found = self.info("replication"), 0
            if info.get("repl_backlog_active"):  # It has had a replica, or has been one.
                seen = {"primary": str(info["master_replid"]), "is_online": count_online(info) > 0}
                found = self.run("note_replica", seen | {"ms": LOST_REPLICA_SECONDS * 1000})
            elif not info and self.sentinel:
                found = 1
            self._replicas_found, self._replicas_found_at = found, time.monotonic()
        return self._replicas_found

    def run_replicated(
        self, script: str, args: Mapping[str, Any], *bulk: bytes | str, patience: float = math.inf
    ) -> Any:
        """Like `run`, but return only once enough replicas have all that Redis has."""
        if not self.replicas_needed():
            return self.run(script, args, *bulk)

        def send() -> list[Any]:
            # On one connection, so that no failover can fall between the script and its WAIT.
            pipeline = self.redis.pipeline(transaction=False)
            pipeline.execute_command(*self._call(script, args), *bulk)
            pipeline.execute_command(*self._call("mark_write", {}))
            pipeline.wait(self.replicas or 1, round(NOTICEABLE_SECONDS * 1000))
            replies: list[Any] = pipeline.execute(raise_on_error=False)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
            return replies

        deadline, has_said = time.monotonic() + min(patience, self.patience), False
        while True:
            reply, _, confirmed = self._with_scripts(script, lambda: self._insist(send))
            if confirmed >= (needed := self.replicas_needed()):
                return reply
            shortage = (
                f"{confirmed} of the replicas of Redis at {self.address} confirmed a write that "
                f"needs {needed}."
            )
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"{shortage} The primary has it, and a failover could lose it. Start a "
                    "replica, or set JOBMILL_REDIS_REPLICAS lower."
                )
            if self.on_outage and not has_said:
                has_said = True
                self.on_outage(f"{shortage} Waiting.")

    def read_together(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """In one round trip. Unlike a bare pipeline, it rides out an outage."""

        def send() -> list[Any]:
            pipeline = self.redis.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

        return self._insist(send)

    def read_hash_values(self, key: str, fields: Sequence[int | str]) -> Iterator[bytes | None]:
        """As HMGET, but a bounded number of bytes at a time."""
        done = 0
        while some := list(map(str, fields[done : done + 1000])):
            done += len(page := self.run("read_values", {"key": key, "fields": some}))
            yield from page

    def read_strings(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        """As MGET, likewise."""
        done = 0
        while some := keys[done : done + 1000]:
            done += len(page := self.run("read_values", {"keys": some}))
            yield from page

    def read_list_values(self, key: str, start: int, stop: int) -> Iterator[bytes]:
        """As LRANGE, likewise."""
        while page := self.run("read_values", {"key": key, "start": start, "stop": stop}):
            start += len(page)
            yield from page

    def info(self, section: str) -> dict[str, Any]:
        """A section of INFO. Empty where an ACL forbids it."""
        if not self._has_answered:
            self.redis.ping()
        try:
            return dict(self.redis.info(section))
        except exceptions.ResponseError:
            return {}

    def now(self) -> float:
        """Seconds since the epoch, by Redis's clock."""
        seconds, microseconds = self.redis.time()
        return float(seconds + microseconds / 1e6)

    def check_server(self) -> None:
        """Raise `UnavailableError` if jobmill can't work with this sort of Redis."""
        if self._is_suitable:
            return
        server = self.info("server")
        version = str(server.get("redis_version", ""))
        mode = server.get("redis_mode") or server.get("server_mode")  # Valkey's name for it.
        if mode == "sentinel":
            problem = "is a Sentinel. Name it as redis+sentinel://HOST:PORT/SERVICE/DB."
        elif mode == "cluster":
            problem = (
                "is in cluster mode, as serverless services are too, and jobmill's scripts need "
                "all keys on one server. Use one primary, with cluster mode off."
            )
        elif version and int(version.split(".")[0]) < OLDEST_REDIS:
            problem = f"is version {version}. Upgrade to Redis {OLDEST_REDIS} or later, or Valkey."
        else:
            self._is_suitable = True
            return
        raise UnavailableError(f"Redis at {self.address} {problem}")

    def close(self) -> None:
        self.patience = 0
        self.redis.connection_pool.disconnect()

    def _call(self, script: str, args: Mapping[str, Any]) -> tuple[Any, ...]:
        if not (sha := self._script_hashes.get((script, self.team))):
            self.check_server()
            sha = self.redis.script_load(scripts.source(script, self.team))
            self._script_hashes[script, self.team] = sha
        args = {**args, "expects": self.guard.expects}
        named = orjson.dumps({name: value for name, value in args.items() if value is not None})
        return "EVALSHA", sha, 0, named

    def _with_scripts(self, script: str, send: Callable[[], T]) -> T:
        while True:
            try:
                return send()
            except exceptions.NoScriptError:
                self._script_hashes.clear()
            except exceptions.ResponseError as error:
                if str(error).startswith("EMPTIED"):
                    self.guard.on_emptied()
                    continue
                if str(error).startswith("NEWERFORMAT"):
                    raise newer_format(f"The data in Redis at {self.address}") from None
                raise UnavailableError(
                    f"Redis at {self.address} couldn't run jobmill's {script} script: "
                    f"{str(error).rstrip('.')}. {_advice_on_script(error)}"
                ) from None

    def _insist(self, command: Callable[[], T]) -> T:
        started, failures = time.monotonic(), 0
        while True:
            try:
                reply = command()
            except exceptions.RedisError as error:
                if _is_demoted(error):
                    # They all lead to the old primary, wherever its address points by now.
                    self.redis.connection_pool.disconnect(inuse_connections=False)
                waited = time.monotonic() - started
                self._raise_unless_passing(error, waited)
                if self.on_outage and waited > NOTICEABLE_SECONDS and not self._in_outage:
                    self._in_outage = True
                    self.on_outage(f"Redis at {self.address} {_trouble(error)}. Trying again.")
                failures += 1
                time.sleep(backoff(failures, first=0.02, longest=0.25))
            else:
                self._has_answered, self._in_outage = True, False
                return reply

    def _raise_unless_passing(self, error: exceptions.RedisError, waited: float) -> None:
        if isinstance(error, exceptions.OutOfMemoryError):
            if waited < min(NOTICEABLE_SECONDS, self.patience):
                return  # Another client's long reply may be all that is in the way.
            raise RedisFullError(
                f"Redis at {self.address} is out of memory. Let the workers drain it, or raise "
                "its maxmemory, then try again."
            ) from None
        if isinstance(error, exceptions.AuthenticationError):
            raise UnavailableError(
                f"Redis at {self.address} needs a password, or another one. Give it in "
                f"JOBMILL_REDIS_URL, as in {urlsplit(self.url).scheme}://:PASSWORD@host."
            ) from None
        is_passing = (
            isinstance(error, _PASSING_ERRORS)
            or _is_demoted(error)
            or str(error).startswith(_PASSING_REFUSALS)
        )
        if not is_passing and self._has_answered and not _is_denied_key(error):
            raise error
        if self.lasting_problem and (problem := self.lasting_problem()):
            raise UnavailableError(problem) from None
        is_there = self._has_answered or isinstance(error, exceptions.BusyLoadingError)
        if is_passing and waited < (self.patience if is_there else self._first_patience):
            return
        cause = f"{str(error).rstrip('.')}."
        if self.sentinel and is_passing:
            problem = self.sentinel.problem()
            if problem is None and waited < self.patience and "SSL" not in cause:
                return  # A command that starts during a failover waits for its end.
            if isinstance(error, MasterNotFoundError):
                cause = problem or "Its primary is down, and the Sentinels have chosen no other."
        elif _is_demoted(error):
            cause = "It is a replica, and takes no writes."
        advice = "Check that it is running and that JOBMILL_REDIS_URL is right."
        if cause.startswith("MISCONF"):
            advice = "It can't write its files, so see whether its disk is full."
        elif is_there:
            advice = "It answered earlier, so see its log, then run the command again."
        raise UnavailableError(f"Can't use Redis at {self.address}: {cause} {advice}") from None


class _Client(redis.Redis):
    def __init__(self, insist: Callable[[Callable[[], Any]], Any], **options: Any) -> None:
        super().__init__(**options)
        self._insist = insist

    def execute_command(self, *args: Any, **options: Any) -> Any:
        send: Any = super().execute_command
        if args[0] in WRITES:
            keys = args[1:] if args[0] in ("DEL", "UNLINK", "RENAME") else args[1:2]
            if lasting := {key: team for key in keys if (team := team_of_lasting(key))}:
                return self._insist(lambda: self._write_lasting(lasting, args, options))
        return self._insist(lambda: send(*args, **options))

    def _write_lasting(self, teams: dict[str, str], args: Any, options: Any) -> Any:
        """Notes these keys as wholly unsaved in the same step, as `lua/lib/prelude.lua` does."""
        transaction: Any = self.pipeline()
        transaction.execute_command(*args, **options)
        for key, team in teams.items():
            transaction.hset((keys := Keys(team)).UNSAVED, key, secrets.token_hex(8))
            transaction.unlink(keys.UNSAVED_PARTS + key)
            if team != DEFAULT_TEAM:
                transaction.sadd(Keys.TEAMS, team)
        return transaction.execute()[0]


def count_online(replication: Mapping[str, Any]) -> int:
    """The replicas that follow a primary, by that section of its INFO."""
    replicas = (value for name, value in replication.items() if re.fullmatch(r"slave\d+", name))
    return sum(replica["state"] == "online" for replica in replicas)


def _is_demoted(error: exceptions.RedisError) -> bool:
    """What a primary answers once a failover has made it a replica."""
    demoted = (exceptions.ReadOnlyError, exceptions.MasterDownError)
    return isinstance(error, demoted) or str(error).startswith("UNBLOCKED ")


def _trouble(error: exceptions.RedisError) -> str:
    if isinstance(error, exceptions.BusyLoadingError):
        return "is loading its data"
    if str(error).startswith(_PASSING_REFUSALS):
        return f"refuses commands: {str(error).partition('.')[0]}"
    return "is a replica" if _is_demoted(error) else "isn't answering"


def _advice_on_script(error: exceptions.ResponseError) -> str:
    said = str(error).lower()
    if isinstance(error, exceptions.NoPermissionError) or re.search(r"\bacl\b|the user exec", said):
        return "This user must be allowed to run scripts, and any command on jobmill:* keys."
    if "user_script:" in said:
        return "Another program may have changed a jobmill:* key. If not, this is jobmill's fault."
    return (
        "It must be a single Redis, whose scripts may use any key. Redis Cluster, proxies and "
        "serverless services don't allow that."
    )


def _is_denied_key(error: exceptions.RedisError) -> bool:
    """A denied command is left to its caller, which may do without INFO or CONFIG."""
    return isinstance(error, exceptions.NoPermissionError) and "key" in str(error)


def decode_hash(reply: Mapping[bytes, bytes] | list[bytes]) -> dict[str, str]:
    """A hash as text, from HGETALL or from a script's flat list."""
    pairs = zip(reply[::2], reply[1::2], strict=True) if isinstance(reply, list) else reply.items()
    return {name.decode(): value.decode() for name, value in pairs}
