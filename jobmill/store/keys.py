"""Every Redis key, whose it is, and how long it lives.

Python names a key as `store.keys.NAME`, and Lua as `$NAME`. One that ends in a colon is a prefix,
completed by the id that its heading gives. One that is `lasting` outlives the loss of Redis.
"""

import re

from jobmill.schemas.callers import DEFAULT_TEAM, check_team

STORE_FORMAT = 2
"""Of these keys and what they hold. `migrations.py` converts what has an earlier one."""

WRITES = {
    "SET", "SETRANGE", "APPEND", "INCR", "INCRBY", "DEL", "UNLINK", "RENAME", "EXPIRE", "PEXPIRE",
    "HSET", "HSETNX", "HDEL", "HINCRBY", "LPUSH", "RPUSH", "LPOP", "RPOP", "LSET", "LREM", "LTRIM",
    "SADD", "SREM", "SPOP", "ZADD", "ZINCRBY", "ZREM", "ZREMRANGEBYSCORE", "ZREMRANGEBYRANK",
}  # fmt: skip
"""The commands by which a lasting key may be changed."""
LASTING: list[str] = []
"""Without a team's start."""

_TEAMS_KEY = re.compile(r"jobmill:(?:team:([^:]+):)?(([^:]*:?).*)", re.DOTALL)


def lasting(key: str) -> str:
    """Declares that a team's key is copied to the archive when it changes, and is restored.

    If it is a prefix, it has no other colon than its last.
    """
    assert ":" not in key[:-1] or not key.endswith(":")
    LASTING.append(key)
    return key


def team_of_lasting(key: object) -> str | None:
    """None unless this key is a lasting one. `lua/lib/prelude.lua` tells them likewise."""
    parts = isinstance(key, str) and _TEAMS_KEY.fullmatch(key)
    if parts and (parts[2] in LASTING or parts[3] in LASTING):
        return parts[1] or DEFAULT_TEAM
    return None


class Keys:
    """The keys as one team sees them."""

    def __init__(self, team: str = DEFAULT_TEAM) -> None:
        start = "jobmill:" if team == DEFAULT_TEAM else f"jobmill:team:{check_team(team)}:"
        self.start = start
        for name, key in vars(Keys).items():
            if name.isupper():
                setattr(self, name, key if key.startswith("jobmill:fleet:") else start + key)

    # THE FLEET'S KEYS. All teams share the workers, the providers' limits and Redis's memory, and
    # these keys describe those. None holds a job's text.

    FORMAT = "jobmill:fleet:format"  # string: the data's STORE_FORMAT; kept for good
    TEAMS = "jobmill:fleet:teams"  # set: other teams than the default, once used or set; likewise
    LAST_TOKEN = "jobmill:fleet:last-token"  # string: counts fencing tokens; likewise
    LOST = "jobmill:fleet:lost"  # hash: id and place of the archive, until it restores Redis
    WORKERS = "jobmill:fleet:workers"  # hash: live worker's id -> what it advertises
    HEARTBEATS = "jobmill:fleet:heartbeats"  # sorted set: worker id -> when it counts as dead
    # An HTTP server's entry goes once it has stopped and another runs.
    SERVERS = "jobmill:fleet:servers"  # hash: server's id -> its tokens' roles, and until when

    # By route: a job kind, with the first plug-in that the batch needs. The collections vanish when
    # there is no work or no worker.
    QUEUE = "jobmill:fleet:queue:"  # list: Celery's queue, whose messages name their team
    SERVING = "jobmill:fleet:serving:"  # set: live workers that take this route
    SLICE_SIZE = "jobmill:fleet:slice-size:"  # string: jobs that a worker last had room for; 1 hour

    # By a hash of the provider's address and a model. They go five minutes after the last call.
    PACE = "jobmill:fleet:pace:"  # hash: rate limits, and when a call is due; also by address alone
    LEVEL = "jobmill:fleet:level:"  # hash: how many calls to have in flight, and workers' reports

    # Of Redis's memory. The first goes when no job is unfinished, and the second within seconds.
    EXPECTED = "jobmill:fleet:expected"  # string: bytes that the unfinished jobs will add
    REQUESTED = "jobmill:fleet:requested"  # string: bytes that a producer is waiting for

    # Lives until no replica has been seen for a while.
    REPLICA_SEEN = "jobmill:fleet:replica-seen"  # string: the id of the primary that had one

    # Leases on background duties, as `lease.py` has them. Each goes within seconds of its holder.
    JANITOR = "jobmill:fleet:lease:janitor"
    MIGRATOR = "jobmill:fleet:lease:migrator"
    ACCOUNT = "jobmill:fleet:lease:account:"  # By a source's scheme and host.
    RESTORER = "jobmill:fleet:lease:restorer"

    # A TEAM'S KEYS: all the rest. Each starts with `jobmill:team:<team>:`, or for the default team
    # with `jobmill:`.

    # Leases, as above.
    ARCHIVER = "lease:archiver"
    COMPACTOR = "lease:compactor"
    ERASER = "lease:eraser"  # It also notes how far the erasure has come.
    POLLER = "lease:poller:"  # By the id of a batch with jobs at a Batch API.
    SENDER = "lease:sender:"  # By a message's id.
    SCHEDULER = "lease:scheduler:"  # By a schedule's name.

    # Of the lasting keys' copy in the archive. The first empties within seconds.
    UNSAVED = "unsaved"  # hash: lasting key -> a mark of its last change
    SAVED = "saved"  # hash: the numbers of the first file, the last and the base, and sizes
    # By a large lasting key, for as long as that lives.
    UNSAVED_PARTS = "unsaved-parts:"  # sorted set: a changed part -> the last file's number then

    # The team's limits, and what it has used. The first two are kept for good.
    LIMITS = lasting("limits")  # hash: its monthly budget and its share, where they are set
    SPEND = lasting("spend:")  # By month. hash: "<day> <counter> <model>", and `spent`
    # While it has a budget. They go when no job holds a part of that, or waits for more.
    HOLDS = "holds"  # hash: running job or remote batch -> the part of the budget that it holds
    HELD = "held"  # hash: the sums of those
    OVER_BUDGET = "over-budget"  # set: batches that are paused for it
    EXHAUSTED = "exhausted"  # string: the month and the budget that last refused a call

    # By batch id. They live until the batch has been finished for JOBMILL_RETENTION_DAYS and is in
    # the archive. An unfinished batch is kept until it finishes or is cancelled. When memory is
    # short, archived records go sooner, and then finished batches.
    BATCH = lasting("batch:")  # hash: state, options and counters
    INPUTS = "inputs:"  # hash: index -> input, deleted once the job can't run again
    RESULTS = "results:"  # hash: index -> record
    TEXT_HASHES = lasting("text-hashes:")  # string: a hash of each job's text, to know it by
    PACKED = "packed:"  # hash: page number -> records moved from RESULTS, compressed
    WAITING = "waiting:"  # sorted set: index of a handed-back job -> when it may run
    COMPUTING = "computing:"  # hash: cache digest -> token and index of the job that leads for it
    FAILED = "failed:"  # list: indexes that `retry` would run again
    RETRIES = "retries:"  # hash: index -> how often `retry` has run the job again
    CRASHES = "crashes:"  # hash: index -> crashes that the job was part of
    DEFERRALS = "deferrals:"  # hash: index -> how often its handler has put the job off
    OUT_OF_BUDGET = "out-of-budget:"  # set: jobs that it led to, paused for its budget
    SUBMITTED = "submitted:"  # set: jobs that its handlers led to, while unfinished or failed
    RESERVED = "reserved:"  # hash: index -> the share of the budget that a running job holds
    SETTLED = "settled:"  # list: exists while the batch is finished or paused, to wake waiters
    APPROVALS = "approvals:"  # hash: id -> an approval, pending or decided
    AWAITING = "awaiting:"  # sorted set: id of a pending approval -> its job's index
    RESTORED = "restored:"  # hash: index -> status of a job that ended before Redis was lost
    # A job's steps go when it ends. Those of an agent that failed stay, for a retry.
    STEPS = "steps:"  # hash: index -> a header, and "<index>:<number>" -> a recorded step

    # Notes of the tool calls that have begun, as `jobs/tool_calls.py` has them. They go once the
    # archive has their job's result, or else after 90 days.
    TOOL_CALLS = lasting("tool-calls:")  # By job id. hash: its request, and a note for each call
    ENDED_CALLERS = "ended-callers:"  # By batch id. set: jobs whose notes go when it finishes
    FORGOTTEN_JOBS = "forgotten-jobs:"  # By a request's hash. set: jobs that a restore has dropped

    # By a hash of an idempotency key, or of a batch's content and options. Goes with the latest
    # batch that it names.
    IDENTITY = lasting("identity:")  # hash: model, or provider and model -> batch id

    # For a year after the migration, which alone reads and writes it.
    FORMER_PROMPTS = lasting("former-prompts")  # hash: prompt version -> the options that held it

    # By fencing token. They live until the slice's last job ends or is handed back.
    SLICE = "slice:"  # hash: batch, Celery message, and the worker that claimed it
    SLICE_JOBS = "slice-jobs:"  # set: indexes of the jobs that this token may still commit

    # By route. They vanish when there is no work. Each team has its own share of a route's queue.
    UNCLAIMED = "index:unclaimed:"  # sorted set: token -> when its message was last sent
    ROTATION = "index:rotation:"  # list: batches that take turns to fill the queue; /high, /low

    # By a hash of the session's id. They live until the session is deleted.
    SESSION = lasting("session:")  # hash: memory, state and the lock
    SESSION_TURNS = lasting("session-turns:")  # list: the history, oldest first
    SESSION_KEYS = lasting("session-keys:")  # hash: a key's hash -> job id and digest; its owner
    SESSION_QUEUE = "session-queue:"  # list: ids of unfinished turns; only the first may run
    # An entry of this one also goes when its turn is retried or forgotten.
    FAILED_TURNS = lasting("failed-turns:")  # sorted set: id of a failed turn -> when created
    # This one also goes 30 days after its last entry was made.
    UNSEEN_TURNS = "unseen-turns:"  # hash: turn whose result no command has shown -> its waiter

    # By a hash of the series' name, until it is deleted. Or by a batch's id, for as long as that
    # lives.
    SERIES = lasting("series:")  # hash: part -> its value, and the lock

    # A schedule lives until it is deleted.
    SCHEDULES = lasting("schedules")  # hash: name -> the schedule, with its latest runs
    SCHEDULES_DUE = lasting("index:schedules-due")  # sorted set: name -> when to look at it

    # A notification lives for two days, and the mark that it was sent for 400.
    MESSAGE = lasting("message:")  # string, by its id: the message, and then what became of it
    POSTED = lasting("posted")  # list: the latest 200 messages, without their bodies
    OUTBOX = lasting("index:outbox")  # sorted set: id of an unsent message -> when to try it

    # By a feed's name: a hash of a source's address and of how it is read. The first two go 400
    # days after its last run. The others hold text, and go JOBMILL_RETENTION_DAYS after it.
    FEED = lasting("feed:")  # hash: its plan, its place in the changes, and its latest pull
    FEED_SEEN = lasting("feed-seen:")  # hash: ticket's id -> its time and a hash of its text
    FEED_OWED = "feed-owed:"  # hash: ticket's id -> the ticket, until its batch has finished
    FEED_WRITES = lasting("feed-writes:")  # hash: ticket's id -> the note and tags to write to it
    FEEDS = lasting("index:feeds")  # set: feeds' names
    FEEDS_DUE = "index:feeds-due"  # sorted set: feed's name -> when a worker should attend to it
    # By a source's address. An id stays until the source deletes its ticket.
    SOURCE_TICKETS = lasting("source-tickets:")  # set: ids of the tickets that have been read
    SOURCE_DELETED = lasting("source-deleted:")  # set: those deleted there, until they are erased

    # By provider and code, model, and a hash of text and options. Lives for JOBMILL_CACHE_DAYS
    # after its last use, within JOBMILL_CACHE_MB.
    CACHE = "cache:"  # string: a result

    # By worker id. Lives for an hour after its last commit.
    RECEIPT = "receipt:"  # string: that commit's request id, and its outcomes

    # Of an erasure. The first stays until it is complete, and the second until it replaces the
    # topic.
    ERASURE = lasting("erasure")  # hash: its id, and the ids of what it covers
    TOPIC_COPY = "topic-copy"  # stream: the topic with tombstones

    # For an erasure to reach or to name. It drops an entry whose index is gone, or long unused.
    INDEXES = lasting("search-index-places")  # sorted set: "<host>:<folder>" -> day of last use

    # What is remembered of erased tickets, until their erasure is lifted. The archive has it too.
    ERASED_MARKS = "erased-marks"  # hash: a keyed hash of a ticket -> the id of its erasure
    ERASED_INDEX = "erased-index"  # set: how those hashes are made, and the files that have them

    # Indexes. An entry goes when the thing that it names does.
    BATCHES = "index:batches"  # sorted set: batch id -> when created; single jobs aren't listed
    UNFINISHED = "index:unfinished"  # sorted set: batch or single job id -> when created
    FINISHED = "index:finished"  # sorted set: batch or single job id -> when finished
    KEYED = lasting("index:keyed")  # sorted set: keyed single job, forgotten early -> its finish
    BULK_CHANGES = "index:bulk-changes"  # set: batches with a cancel or a retry under way
    WAKEUPS = "index:wakeups"  # sorted set: batch id -> when its next delayed job is due
    LEASES = "index:leases"  # sorted set: token -> when its lease ends
    SERIES_NAMES = lasting("index:series-names")  # hash: a series' key -> its name
    SESSIONS = "index:sessions"  # sorted set: session key -> when last written
    PENDING_APPROVALS = "index:pending-approvals"  # sorted set: approval id -> when it expires
    # An entry goes once every job that had finished by then has been forgotten.
    DELETED_SESSIONS = lasting("index:deleted-sessions")  # sorted set: session key -> when

    # Kept for good, at a bounded size. Users' programs read the topic, so its name is public.
    TOPIC = "results"  # stream: the last JOBMILL_TOPIC_ENTRIES events, and all unarchived ones
    ARCHIVE = lasting("archive")  # hash: its id, how far it has come, and erasures' rewrites
    TURNS = "turns"  # hash: route -> turns that its priorities have shared
    TOTALS = lasting("totals")  # hash: "<kind>:<counter>" over all batches

    # By a subscriber group's name. They live until the group is deleted, and hold a bounded number
    # of events however far behind it is.
    GROUP = lasting("group:")  # hash: its filter, and how far it has read
    GROUP_EVENTS = lasting("group-events:")  # hash: position -> an unacknowledged event
    GROUP_TRIES = lasting("group-tries:")  # hash: position -> its failures, and who has it
    GROUP_DUE = lasting("group-due:")  # sorted set: position -> when any member may take it
    GROUP_DEAD_LETTERS = lasting("group-dead-letters:")  # sorted set: position -> when given up
    GROUP_OPEN = lasting("group-open:")  # hash: batch -> pending job events, and finishes held back
    GROUPS = "index:groups"  # sorted set: group name -> when a member was last there

    # For a provider's Batch API, by batch id. Each empties as its jobs move on, and the last two go
    # when the batch finishes.
    FILED = "filed:"  # list: "<index> <request>", waiting to be uploaded
    FOLLOWERS = "followers:"  # sorted set: index -> the identical job that it waits for
    ANSWERS = "answers:"  # hash: index -> what the provider has said so far, a line each
    ANSWERED = "answered:"  # list: indexes of jobs with an answer, to run even in a pause
    REMOTE_BATCHES = "remote-batches:"  # set: ids of the batch's open remote batches
    LEADERS = "leaders:"  # hash: cache digest -> the first job that had it
    POLL_PLAN = "poll-plan:"  # string: what one poll leaves for the next
    # By remote batch id: one uploaded file and its batch at the provider. They live until it is
    # closed.
    REMOTE_BATCH = "remote-batch:"  # hash: its stage, the provider's ids, its share of the budget
    UNANSWERED = "unanswered:"  # set: indexes of its jobs that have no answer yet
    POLLS = "index:polls"  # sorted set: id of a batch with jobs there -> when to poll it next
