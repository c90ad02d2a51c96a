"""The archive's log of lasting keys gives each key back as it was, however it was changed."""

import time
from random import Random

import pytest

from jobmill.store import lasting
from jobmill.store.archive.layout import Archive
from tests.support.mill import keys

HASH, SET, LIST = keys.FEED_SEEN + "a", keys.SOURCE_TICKETS + "a", keys.SESSION_TURNS + "a"
STRING, SORTED = keys.TEXT_HASHES + "a", keys.KEYED


@pytest.fixture
def archive(mill):
    return Archive(str(mill.archive))


def write(mill, *commands):
    mill.store.run("change_feed", {"changes": [{"commands": commands}]})


def fill(mill, count):
    for first in range(0, count, 1000):
        names = [f"ticket {number:020}" for number in range(first, min(first + 1000, count))]
        write(
            mill,
            ("HSET", HASH, *(part for name in names for part in (name, "seen"))),
            ("SADD", SET, *names),
            ("ZADD", SORTED, *(part for name in names for part in (first, name))),
            ("RPUSH", LIST, *names),
            ("SETRANGE", STRING, first * len(names[0]), "".join(names)),
        )


def contents(mill):
    redis = mill.redis.client
    return (
        redis.hgetall(HASH),
        redis.smembers(SET),
        redis.zrange(SORTED, 0, -1, withscores=True),
        redis.lrange(LIST, 0, -1),
        redis.get(STRING),
    )


def restored(mill, archive):
    mill.redis.client.flushall()
    lasting.load(mill.store, archive)
    return contents(mill)


def logged_bytes(mill):
    return sum(file.stat().st_size for file in (mill.archive / lasting.FOLDER).iterdir())


def test_a_small_change_to_a_large_key_costs_the_archive_little(mill, archive):
    fill(mill, 5000)
    lasting.save(mill.store, archive)
    whole = logged_bytes(mill)

    for number in range(20):
        write(
            mill,
            ("HSET", HASH, number, "new"),
            ("HDEL", HASH, f"ticket {number:020}"),
            ("EXPIRE", HASH, 1000),
            ("SADD", SET, number),
            ("ZADD", SORTED, 0.5, number),
            ("RPUSH", LIST, number),
            ("SETRANGE", STRING, mill.redis.client.strlen(STRING), number),
        )
        lasting.save(mill.store, archive)

    assert logged_bytes(mill) < 1.05 * whole
    assert contents(mill) == restored(mill, archive)
    assert 900 < mill.redis.client.ttl(HASH) <= 1000


def test_a_large_key_whose_life_was_extended_comes_back_whole(mill, archive):
    fill(mill, 5000)
    write(mill, ("PEXPIRE", HASH, 60_000))
    lasting.save(mill.store, archive)
    [first] = (mill.archive / lasting.FOLDER).iterdir()
    expiry = str(mill.redis.client.pexpiretime(HASH))
    written = first.read_text().partition('"hash",')[2][: len(expiry)]
    write(mill, ("EXPIRE", HASH, 1000))
    lasting.save(mill.store, archive)
    first.write_text(first.read_text().replace(written, str(round(time.time() * 1000) - 1)))

    assert contents(mill) == restored(mill, archive)


@pytest.mark.parametrize("seed", range(12))
def test_any_changes_come_back_through_failed_and_overlapping_saves(
    mill, archive, monkeypatch, seed
):
    random, write_file = Random(seed), archive.folder.write
    monkeypatch.setattr(lasting, "LARGE_BYTES", 200)
    fill(mill, 20)

    def change():
        name, key = f"ticket {random.randrange(30):020}", random.choice([HASH, SET, LIST, STRING])
        often = [
            ("HSET", HASH, name, random.random(), "한", name),
            ("HDEL", HASH, name),
            ("HINCRBY", HASH, "count", 2),
            (random.choice(["SADD", "SREM"]), SET, name),
            ("ZADD", SORTED, "GT", random.random(), name),
            ("ZREM", SORTED, name),
            ("RPUSH", LIST, name, "turn"),
            ("SETRANGE", STRING, random.randrange(700), name),
        ]
        seldom = [("DEL", key), ("LPOP", LIST), ("ZREMRANGEBYRANK", SORTED, 0, 0)]
        if random.random() < 0.03:
            mill.store.redis.sadd(SET, f"{name} from Python")
        write(mill, random.choice(seldom if random.random() < 0.03 else often))

    def step():
        if (chance := random.random()) < 0.7:
            return change()
        try:
            (lasting.save if chance < 0.97 else lasting.compact)(mill.store, archive)
        except TimeoutError:
            return None

    def write_slowly(name, content):
        while random.random() < 0.5:
            step()
        if random.random() < 0.2:
            raise TimeoutError
        write_file(name, content)

    with monkeypatch.context() as patch:
        patch.setattr(archive.folder, "write", write_slowly)
        for _ in range(150):
            step()
    lasting.save(mill.store, archive)

    assert contents(mill) == restored(mill, archive)
