"""The model kind that continues from the model of an earlier run."""

from typing import Literal

from pydantic import Field

from evaluation.kinds import ModelKind
from evaluation.models.hf import MAX_NEW_TOKENS, HuggingFace
from evaluation.models.scratch import Scratch
from simulators.kinds import advanced


class EarlierRun(ModelKind):
    """The model as another run left it. This run waits until that one has finished."""

    kind: Literal["run"] = "run"
    title = "Earlier run"
    # It offers these at most: a launch is checked against the first model of the chain.
    offers = HuggingFace.offers | Scratch.offers

    id: str = Field(min_length=1, max_length=80, json_schema_extra={"refers_to": "run"})
    """The run's id or, inside a study, its label."""
    max_new_tokens: int | None = advanced(None, ge=1, le=MAX_NEW_TOKENS)
    """The most tokens in a reply. By default, as in the run that first loaded the model."""

    def parent_id(self) -> str:
        return self.id

    def adjust_root(self, root: ModelKind) -> ModelKind:
        if self.max_new_tokens and "max_new_tokens" in type(root).model_fields:
            return root.model_copy(update={"max_new_tokens": self.max_new_tokens})
        return root
