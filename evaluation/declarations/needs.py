"""What a study needs from the lab's operator, besides the endpoints that its models name."""

from typing import Annotated

from pydantic import Field

from simulators.kinds import Parameters

# A name has no slash and no leading dot, so it cannot lead out of the lab's folder of files.
FileName = Annotated[str, Field(max_length=100, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]


class Needs(Parameters):
    """What the operator must supply. A launch names whatever is missing."""

    files: dict[FileName, Annotated[str, Field(max_length=300)]] = Field({}, max_length=20)
    """Files that the runs name and the lab's folder `files` holds, each with a description."""
    converted_models: tuple[Annotated[str, Field(max_length=200)], ...] = Field((), max_length=100)
    """Models that have only pickled weights on the hub, which the operator must allow."""
