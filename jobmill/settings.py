"""Settings, from the environment or a `.env` file. `make docs` makes docs/settings.md of them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from jobmill.errors import InputError
from jobmill.schemas.callers import DEFAULT_TEAM, TEAM_NAME, TEAM_NAME_RULE
from jobmill.schemas.sources import ANY_ADDRESS

Provider = Literal["openai", "huggingface", "local"]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
CommaList = Annotated[list[str], NoDecode]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="JOBMILL_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        populate_by_name=True,
        hide_input_in_errors=True,
    )

    # Where things are kept
    redis_url: str | None = Field(None, repr=False)
    """The shared Redis 7+ or Valkey, as `redis://`, `rediss://`, `unix://` or `redis+sentinel://`.
    Without it, each command runs its own Redis and worker."""
    redis_replicas: int | None = Field(None, ge=0, le=10)
    """How many replicas must have a submission before it is accepted, a tool call before it starts,
    and an event before it is archived. Default: 1 if Redis has any."""
    team: str = DEFAULT_TEAM
    """The team that a command or a client works for. A name has up to 40 lower-case letters,
    digits, hyphens and underscores."""
    data_dir: Path = Path(".jobmill")
    """The folder for the archive, the search index and the embedded Redis."""
    archive_url: str | None = None
    """Another place for the archive: a folder, or a URL such as `s3://bucket/jobmill`. Other fsspec
    URLs are accepted, but untested."""
    archive_wait_seconds: Positive = 15
    """How long a command waits for an archive that isn't advancing."""
    retention_days: float = Field(7, gt=0, le=36_500)
    """How long a finished batch stays in Redis, provided that it has been archived."""
    cache_days: float = Field(45, ge=0, le=36_500)
    """How long a result stays cached after its last use. 0 turns the cache off."""
    cache_mb: Positive = 200
    """The cache's size. Past it, the results that were used longest ago are dropped."""
    topic_entries: int = Field(100_000, ge=1)
    """How many events the result stream keeps, beside all that aren't archived yet."""

    # The model
    provider: Provider | None = None
    """Who answers. Default: `openai` if a key or a URL is set, and otherwise `local`. `huggingface`
    is Hugging Face's router."""
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    """The key for OpenAI, or for the server at `OPENAI_BASE_URL`. Only workers need it."""
    openai_base_url: str | None = Field(None, validation_alias="OPENAI_BASE_URL", repr=False)
    """Any OpenAI-compatible server. A query in it goes with every request, and a login in it is
    sent as basic authentication in place of the key."""
    hf_token: SecretStr | None = Field(None, validation_alias="HF_TOKEN")
    """For Hugging Face's router, and for downloading a private or gated model."""
    model_name: str | None = Field(None, validation_alias="MODEL_NAME", max_length=300)
    """The model for new batches. The local model ignores it. Default: the provider's."""
    fallbacks: CommaList = Field([], repr=False)
    """Other models that answer while the first is down or out of quota, in order. Each is a name,
    and maybe `url=` (its server), `key=`, `price=IN/OUT` and `api=chat|responses`. One with a URL
    never gets the first provider's key, headers, rate limits or context size."""
    api: Literal["responses", "chat"] | None = None
    """The API to speak. Default: `responses` at OpenAI, and `chat` elsewhere."""
    reasoning_effort: str | None = None
    """Sent to the model as it is, such as `low`. Default: the model's own."""
    context_tokens: int | None = Field(None, ge=1024)
    """The model's context. Longer tickets are summarized in parts. Default: what the server says,
    up to 100,000, or 4,096 for the local model."""
    local_model: str = "ibm-granite/granite-3.3-2b-instruct"
    """A GGUF file, a folder, or a Hugging Face repo: `owner/name-GGUF` (which prefers `Q4_K_M`),
    `owner/name-GGUF:Q8_0`, `owner/name-GGUF/file.gguf` or that file's URL. Safetensors are
    converted only for Granite 3, SmolLM2 (which writes only English) and their fine-tunes."""
    embedding_model: str | None = None
    """An embedding model at the provider, for the topics of new reports and series. Default: a
    local model."""
    price_input: NotNegative | None = None
    """Dollars for a million input tokens. Set both prices or neither. Default: the listed price."""
    price_output: NotNegative | None = None
    """Dollars for a million output tokens."""

    # Pace and retries
    concurrency: int | None = Field(None, ge=1, le=10_000)
    """The most model calls that one worker has in flight. Default: the workers find the number
    themselves. The local model takes 4, at 0.3 GB of memory each."""
    rpm: Positive | None = None
    """The provider's requests a minute, for all workers and models together. Default: learned."""
    tpm: Positive | None = None
    """The provider's tokens a minute, likewise."""
    max_attempts: int = Field(8, ge=1, le=100)
    """How often a model call is tried."""
    backoff_seconds: Positive = 0.5
    """The first wait between attempts, which doubles up to 30 s. With the number of attempts, it
    sets how long an outage lasts before a batch pauses."""
    call_timeout_seconds: Positive | None = None
    """The deadline of one attempt. Time in a small server's queue doesn't count while that queue
    moves. Default: 120, or 1,800 for the local model."""
    provider_batch_poll_seconds: Positive = 30
    """The longest wait between two polls of the Batch API."""
    provider_batch_rows: int = Field(50_000, ge=1, le=50_000)
    """The most requests in one file for the Batch API."""

    # Workers
    lease_seconds: float = Field(5, ge=0.5, le=3600)
    """A worker or a subscriber that is silent for this long loses its work to the others."""
    grace_seconds: NotNegative = 25
    """After SIGTERM, how long started jobs may go on. The worker exits within 4 s more."""
    job_timeout_seconds: Positive | None = None
    """The deadline of each attempt at a job, after which it fails as `job_timeout`. Waits for a
    slot, the rate limit, the budget, a retry or approval don't count. Default: an hour, or a day on
    the local model."""
    blocked_loop_seconds: Positive = 30
    """How long a job may block its worker's event loop. It then fails as `blocked_loop`, and the
    worker exits 3."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """A worker logs JSON lines, which have job ids and no ticket text or key."""
    celery_monitoring: bool = False
    """Turns on Celery's events and remote control, for Flower and `celery inspect`."""

    # Plug-ins, agents and evals
    plugins: CommaList = []
    """Modules or `.py` files with your kinds, agents, scorers, sources or Celery app."""
    targets: CommaList = Field([], repr=False)
    """The functions and URLs that this worker may call for an eval."""
    target_headers: SecretStr | None = None
    """JSON that gives each of those URLs its headers."""
    executor: Literal["monty", "local", "docker", "e2b", "modal", "blaxel"] = "monty"
    """Where the code that an agent writes is run."""
    sandbox_seconds: Positive = 5
    """The time limit of one step's code."""
    sandbox_memory_mb: int = Field(256, ge=16)
    """The memory limit of one step's code."""
    memory_tokens: int = Field(2000, ge=100)
    """Once a session's history is longer than this, its older turns are compressed."""
    approval_timeout_seconds: float = Field(7 * 86_400, gt=0, le=3650 * 86_400)
    """How long a tool call waits for approval before it is denied. Default: 7 days."""

    # Notifications
    channels: SecretStr | None = None
    """The channels that this worker sends to, each `NAME=URL` or `TEAM/NAME=URL`, separated by
    spaces."""
    notify_urls: SecretStr | None = None
    """URLs, separated by spaces. For `jobmill report` they are the default of `--notify`, and for a
    worker they are the channel `default`."""
    public_url: str | None = None
    """Where people reach `jobmill serve`. With it, a worker's messages link to the report."""

    # Help desks
    sources: CommaList = []
    """The addresses that may be sent the credentials below, which only workers need. Default: none,
    or `*` in embedded mode."""
    source_share: float = Field(0.5, gt=0, le=1)
    """The share of a help desk's rate limit to use."""
    zendesk_client_id: str | None = Field(None, validation_alias="ZENDESK_CLIENT_ID")
    """The id of an OAuth client."""
    zendesk_client_secret: SecretStr | None = Field(None, validation_alias="ZENDESK_CLIENT_SECRET")
    """That client's secret."""
    zendesk_email: str | None = Field(None, validation_alias="ZENDESK_EMAIL")
    """An agent's address, which is used if there is no OAuth client."""
    zendesk_api_token: SecretStr | None = Field(None, validation_alias="ZENDESK_API_TOKEN")
    """That agent's API token."""
    intercom_access_token: SecretStr | None = Field(None, validation_alias="INTERCOM_ACCESS_TOKEN")
    """An app's access token."""
    jira_email: str | None = Field(None, validation_alias="JIRA_EMAIL")
    """The address of an Atlassian account."""
    jira_api_token: SecretStr | None = Field(None, validation_alias="JIRA_API_TOKEN")
    """That account's API token."""
    imap_password: SecretStr | None = Field(None, validation_alias="IMAP_PASSWORD")
    """The password of the user in the source's address."""
    imap_token_url: str | None = Field(None, validation_alias="IMAP_TOKEN_URL")
    """Where to get OAuth tokens, for a mailbox that takes no password."""
    imap_client_id: str | None = Field(None, validation_alias="IMAP_CLIENT_ID")
    """The id of the OAuth client."""
    imap_client_secret: SecretStr | None = Field(None, validation_alias="IMAP_CLIENT_SECRET")
    """That client's secret."""
    imap_refresh_token: SecretStr | None = Field(None, validation_alias="IMAP_REFRESH_TOKEN")
    """The user's refresh token."""
    zendesk_url: str | None = Field(None, repr=False)
    """Where requests for Zendesk go, for a proxy or a test."""
    intercom_url: str | None = Field(None, repr=False)
    """The same for Intercom."""
    jira_url: str | None = Field(None, repr=False)
    """The same for Jira."""

    # Webhooks and HTTP
    webhook_urls: CommaList = Field([], repr=False)
    """The endpoints that workers post events to, up to 50. `TEAM=URL` gets a team's events."""
    webhook_secret: SecretStr | None = None
    """Signs the deliveries, each secret once. `TEAM=SECRET` signs a team's."""
    webhook_types: CommaList = []
    """The types of event to deliver. Default: `job,batch`."""
    webhook_retry_seconds: Annotated[list[Positive], NoDecode] = Field(
        [5, 30, 120, 600, 1800, 3600, 7200, 14400, 28800, 28800], min_length=1
    )
    """The waits between a delivery's attempts, each with up to 20% added."""
    webhook_timeout_seconds: Positive = 15
    """The deadline of one delivery."""
    api_token: SecretStr | None = None
    """A token with the name and the role `admin`."""
    api_tokens: SecretStr | None = None
    """Named tokens, each `NAME:ROLE:SECRET` or `TEAM/NAME:ROLE:SECRET`. The server needs a token to
    listen beyond loopback."""

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the settings, turning a bad one into an error that names its variable."""
        if unknown := overrides.keys() - {*cls.model_fields, "_env_file"}:
            raise InputError(f"There is no setting named {min(unknown)!r}. See docs/settings.md.")
        try:
            return cls(**overrides)
        except ValidationError as error:
            problems = "; ".join(
                f"{cls.variable(str(problem['loc'][0]))}: "
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            )
            raise InputError(
                f"Bad setting {problems}. Correct it in the environment or in .env."
            ) from None
        except (SettingsError, OSError, UnicodeError) as error:
            raise InputError(f"Can't read .env ({error}). Save it as UTF-8 text.") from None

    @classmethod
    def variable(cls, field: str) -> str:
        """The environment variable that sets a field."""
        known = cls.model_fields.get(field)
        return str(known.validation_alias or f"JOBMILL_{field.upper()}") if known else field

    def to_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        environment = {}
        for field, value in self:
            if isinstance(value, SecretStr):
                value = value.get_secret_value()
            elif isinstance(value, list):
                value = ",".join(map(str, value))
            environment[self.variable(field)] = "" if value is None else str(value)
        return environment

    @property
    def archive_location(self) -> str:
        return self.archive_url or str(self.data_dir.expanduser().absolute() / "archive")

    @field_validator(
        "plugins",
        "targets",
        "sources",
        "fallbacks",
        "webhook_urls",
        "webhook_types",
        "webhook_retry_seconds",
        mode="before",
    )
    @classmethod
    def _split_commas(cls, value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",") if part.strip()]
        return value

    @field_validator("log_level", "provider", "api", "executor", mode="before")
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("openai_api_key", "hf_token", "intercom_access_token")
    @classmethod
    def _fits_a_header(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        key = secret.get_secret_value().strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("has a character that no key has; paste it again")
        return SecretStr(key)

    @field_validator("team")
    @classmethod
    def _names_a_team(cls, name: str) -> str:
        if not re.fullmatch(TEAM_NAME, name.strip()):
            raise ValueError(f"can't be a team's name. {TEAM_NAME_RULE}")
        return name.strip()

    @field_validator("data_dir")
    @classmethod
    def _has_a_home(cls, folder: Path) -> Path:
        try:
            folder.expanduser()
        except RuntimeError:
            raise ValueError("starts with the home folder of an unknown user") from None
        return folder

    @field_validator("redis_url")
    @classmethod
    def _is_redis_url(cls, url: str | None) -> str | None:
        if url and "sentinel" in url.partition("://")[0].lower():
            return _check_sentinel_url(url.strip())
        url = check_url(url, ("redis", "rediss", "unix"), "redis://localhost:6379/0")
        parts = urlsplit(url or "")
        # redis-py would take any other path for database 0, where no worker listens.
        if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
            raise ValueError("must name its database by number alone, as in redis://localhost/3")
        return url

    @model_validator(mode="after")
    def _trust_the_folders_owner(self) -> Self:
        """Embedded mode's Redis is this user's alone, as these settings are."""
        self.sources = self.sources or ([] if self.redis_url else [ANY_ADDRESS])
        return self

    @field_validator("public_url")
    @classmethod
    def _is_public_url(cls, url: str | None) -> str | None:
        return check_url(url and url.rstrip("/"), ("http", "https"), "https://jobmill.example.com")

    @field_validator("openai_base_url", "zendesk_url", "intercom_url", "jira_url", "imap_token_url")
    @classmethod
    def _is_http_url(cls, url: str | None) -> str | None:
        return check_url(url, ("http", "https"), "http://localhost:8000/v1")


def revealed(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def _check_sentinel_url(url: str) -> str:
    host = r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?"
    form = rf"rediss?\+sentinel://([^/?#]*@)?{host}(,{host})*/[^/?#]+(/\d*)?(\?[^#]*)?"
    if not re.fullmatch(form, url):
        raise ValueError("must look like redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE/DB")
    return url


def check_url(url: str | None, schemes: tuple[str, ...], example: str) -> str | None:
    if url is None:
        return None
    try:
        parts = urlsplit(url.strip())
        place = parts.path if parts.scheme == "unix" else parts.hostname
        if parts.scheme in schemes and place and parts.port != 0:
            return url.strip()
    except ValueError:
        pass  # Its text can quote part of a password.
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    raise ValueError(f"must be a URL that starts with {starts}, such as {example}")
