"""`auto.yaml`: all that a race needs in order to go on."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rollick.api.auto.candidates import OPTIONS
from rollick.api.auto.survey import Returns, Survey
from rollick.errors import InputError
from rollick.runs.folder import RunFolder
from rollick.runs.storage import FORMAT_VERSION, check_version, write_text
from rollick.settings.fields import Count, NonNegative
from rollick.settings.plain import to_plain
from rollick.settings.yaml_files import dump_yaml, read_file
from rollick.training.evaluation import Evaluation

_Name = Annotated[str, Field(pattern=rf"^(ppo|sac|dqn)(\+({'|'.join(OPTIONS)}))*$")]
"""It is also a folder's."""
_CONFIG = ConfigDict(extra="forbid", defer_build=True)


class Entry(BaseModel):
    """A candidate's standing."""

    model_config = _CONFIG

    name: _Name
    rounds: int = 0
    """Those that it has been through."""
    seconds: NonNegative = 0
    timesteps: int = 0
    training: Returns | None = None
    """Of the last third of its latest turn."""
    rise: float = 0
    """That mean, less the mean of the middle third."""
    latest: Evaluation | None = None
    best: Evaluation | None = None
    """Of the policy that it could go back to."""
    evaluation_seconds: NonNegative = 0
    is_spent: bool = False
    """It has reached a limit of the user's other than time."""
    error: str | None = None
    warnings: list[str] = Field(default_factory=list)


class Record(BaseModel):
    model_config = _CONFIG

    given: dict[str, Any]
    survey: Survey
    entries: list[Entry] = Field(min_length=1)
    """In the order that the survey gave them."""
    sizes: list[Count] = Field(min_length=1)
    """The candidates in each round."""
    round: Annotated[int, Field(ge=0)] = 0
    field: list[_Name] = Field(default_factory=list)
    """Those in the present round, once it has begun."""
    began: NonNegative = 0
    seconds: NonNegative = 0
    winner: _Name | None = None

    @staticmethod
    def file(folder: RunFolder) -> Path:
        return folder.path / "auto.yaml"

    @classmethod
    def read(cls, folder: RunFolder) -> "Record":
        values = read_file(path := cls.file(folder), is_stored=True)
        check_version(values.pop("format_version", FORMAT_VERSION), path)
        try:
            record = cls.model_validate(values)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at {place}. Copy it again.") from None
        record.given = to_plain(record.given)
        return record

    def write(self, folder: RunFolder) -> None:
        values = self.model_dump(mode="json", exclude={"given"}) | {"given": self.given}
        write_text(self.file(folder), dump_yaml({"format_version": FORMAT_VERSION} | values))

    def entry(self, name: str) -> Entry:
        return next(each for each in self.entries if each.name == name)
