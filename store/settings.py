"""The operator's settings, from WORLDLAB_* variables or a .env file."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from simulators.kinds import UserError


class EndpointSettings(BaseModel):
    """How to reach one OpenAI-compatible server."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    url: str = Field(pattern=r"(?i)^https?://\S+$")
    model: str = Field(min_length=1)
    api_key: SecretStr = SecretStr("")
    api: Literal["chat", "completions"] = "chat"
    concurrency: int = Field(4, ge=1, le=256)
    retries: int = Field(5, ge=0, le=20)
    timeout_seconds: float = Field(300, gt=0)
    max_requests: int = Field(5000, ge=1)
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    options: dict[str, Any] = {}
    """Extra fields for each request. A null value removes that field from the request."""
    top_logprobs: int = Field(0, ge=0, le=1_000_000)
    """How many of the likeliest tokens the server can list with their log-probabilities."""
    input_price: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The price of a million prompt tokens."""
    output_price: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The price of a million generated tokens."""
    currency: str = Field("USD", min_length=1, max_length=10)
    spend_limit: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The most that one run may spend. A spec may lower it."""

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price, or neither")
        if self.spend_limit and not self.has_prices:
            raise ValueError("spend_limit needs input_price and output_price")
        return self

    @property
    def has_prices(self) -> bool:
        return self.input_price is not None

    def cost(self, prompt_tokens: float, reply_tokens: float) -> float:
        prices = self.input_price or 0, self.output_price or 0
        return (prompt_tokens * prices[0] + reply_tokens * prices[1]) / 1e6

    def check_spend_limit(self, limit: float, path: str = "") -> None:
        """Raises UserError unless a run at this endpoint can have the limit."""
        if not self.has_prices:
            raise UserError(
                f"{path}spend_limit: this endpoint has no prices, so its spending cannot be "
                "counted. The operator sets input_price and output_price in WORLDLAB_ENDPOINTS"
            )
        if self.spend_limit and limit > self.spend_limit:
            raise UserError(
                f"{path}spend_limit: the lab's settings allow a run at most "
                f"{self.spend_limit:g} {self.currency} at this endpoint"
            )


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="WORLDLAB_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        env_nested_delimiter="__",
        extra="ignore",
        validate_default=True,
        hide_input_in_errors=True,  # URLs hold passwords
        use_attribute_docstrings=True,
    )

    home: Path = Path("~/.worldlab")
    """The lab's folder, for local models and, by default, the database, broker and files."""
    database_url: str | None = Field(None, pattern=r"^(postgres(ql)?(\+psycopg)?|sqlite)://")
    """A URL such as `postgresql://user:password@host/worldlab`. The default is SQLite."""
    sqlite_host: str | None = None
    """The one machine that may open an SQLite database on a network file system."""
    broker_url: str | None = Field(None, pattern=r"^(rediss?|redis\+socket)://")
    """A URL such as `redis://host:6379/0`. The default is an embedded broker."""
    storage_url: str | None = Field(None, pattern=r"^(s3://[^/@]+(/[^@]*)?|file:///.+|/.+)$")
    """`s3://bucket/prefix` or an absolute path for weights and uploads. The default is `home`."""
    public_url: str | None = Field(None, pattern=r"(?i)^https?://[^/@?#\s]+/?$")
    """The lab's address, such as `https://lab.example.org`, with no path. It turns sign-in on."""
    require_sign_in: bool = False
    """Whether to ask for a token even when the lab listens only on localhost."""
    model_folders: Annotated[list[Path], NoDecode] = []
    """Folders of local models, separated like PATH. `models` in the home folder always counts."""
    convert_pickles: bool = False
    """Whether a model on the hub that has only pickled weights may be converted to safetensors."""
    plugins: Annotated[list[str], NoDecode] = []
    """Python files or module names that register kinds, separated like PATH."""
    endpoints: dict[str, EndpointSettings] = {}
    """OpenAI-compatible servers, by the name that run specs use."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto`, `cpu`, `mps`, `cuda:N`, or `cuda` to spread a model over all visible GPUs."""
    cpu_kernels: Literal["compiled", "onednn", "none"] = "compiled"
    """The fastest kernels that a language model may use on a CPU. Each needs a trial to pass."""
    lease_seconds: float = Field(30, ge=1)
    """How long a silent worker keeps its run before the run is queued again."""
    grace_seconds: float = Field(15, gt=0)
    """How long a run may take to stop after a cancel or a shutdown before it is killed."""
    stall_seconds: float = Field(1800, gt=0)
    """How long a run may show no progress before it fails. Downloads are exempt."""
    checkpoint_seconds: float = Field(60, ge=0)
    """How often training saves its state."""
    memory_limit_gb: float | None = Field(None, gt=0)
    """A run fails if it uses more main memory than this. The default is 90% of the machine's."""

    _supplied_files: Path | None = None

    @field_validator("home")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("public_url")
    @classmethod
    def _as_browsers_write_it(cls, url: str | None) -> str | None:
        usual_port = ":443" if str(url).lower().startswith("https") else ":80"
        return url and url.lower().rstrip("/").removesuffix(usual_port)

    @field_validator("model_folders", "plugins", mode="before")
    @classmethod
    def _split(cls, entries: object) -> object:
        if not isinstance(entries, str):
            return entries
        return [entry.strip() for entry in entries.split(os.pathsep) if entry.strip()]

    @field_validator("endpoints")
    @classmethod
    def _in_lower_case(cls, named: dict[str, EndpointSettings]) -> dict[str, EndpointSettings]:
        return {name.lower(): endpoint for name, endpoint in named.items()}

    def endpoint(self, name: str) -> EndpointSettings:
        if name not in self.endpoints:
            raise UserError(
                f"model.name: this lab has no endpoint {name!r}. Its operator names them in "
                f"WORLDLAB_ENDPOINTS, which holds {', '.join(self.endpoints) or 'none'}"
            )
        return self.endpoints[name]

    @property
    def supplied_files(self) -> Path:
        """The folder of the files that studies name under `needs`."""
        return self._supplied_files or self.home / "files"

    def storing_in(self, home: Path) -> Self:
        """Returns settings that store everything under `home`, and find the same inputs."""
        elsewhere = dict.fromkeys(("database_url", "broker_url", "storage_url"))
        places = {"home": home.resolve(), "model_folders": self.all_model_folders}
        settings = self.model_copy(update=elsewhere | places)
        settings._supplied_files = self.supplied_files
        return settings

    @property
    def all_model_folders(self) -> list[Path]:
        return [*(path.expanduser().resolve() for path in self.model_folders), self.home / "models"]
