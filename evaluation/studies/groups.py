"""Groups the bundled studies by the paper that they follow, in the order of the lab's lists."""

from collections.abc import Mapping
from typing import NamedTuple

GPU, AS_PUBLISHED = "GPU", "GPU, as published"


class Group(NamedTuple):
    title: str
    subject: str
    sizes: Mapping[str, str]
    """Maps each study's name to its size or variant. A page opens the first one."""

    def needs_gpu(self, name: str) -> bool:
        return self.sizes[name] in (GPU, AS_PUBLISHED)


GROUPS = (
    Group(
        "First studies",
        "Tours of the lab, which follow no paper.",
        {
            "size-and-method": "Size and method",
            "starter": "Two language models",
            "report-card": "Two report cards",
        },
    ),
    Group(
        "PhiLLM",
        "Newton's mechanics in language models, after a project at Northeastern University.",
        {
            "phillm-quick": "Quick",
            "phillm": "Full",
            "phillm-qwen": GPU,
            "phillm-paper": AS_PUBLISHED,
        },
    ),
    Group(
        "Rules or patterns",
        "Regular languages beyond the training length, after Tran and Mitsch (2025).",
        {"rules-or-patterns-quick": "Quick", "rules-or-patterns": "Full"},
    ),
    Group(
        "Implicit maps",
        "The map that a model's routes imply, after Vafa et al. (2024).",
        {
            "implicit-maps-quick": "Quick",
            "implicit-maps": "Full",
            "implicit-maps-paper": AS_PUBLISHED,
        },
    ),
    Group(
        "Inductive bias",
        "Learning new tasks by the world's state, after Vafa et al. (2025).",
        {
            "inductive-bias-quick": "Quick",
            "inductive-bias": GPU,
            "inductive-bias-paper": AS_PUBLISHED,
        },
    ),
    Group(
        "LeverWorlds",
        "The samples that each learner needs, after Wagner et al. (2024).",
        {
            "leverworlds-classical": "Quick",
            "leverworlds": "Full",
            "leverworlds-opt": GPU,
            "leverworlds-paper": AS_PUBLISHED,
        },
    ),
    Group(
        "Belief states",
        "Bayesian beliefs in a network's activations, after Shai et al. (2024).",
        {"belief-states": "Full"},
    ),
    Group(
        "Interventions",
        "Edits of the state in a network's activations, after Li et al. (2023).",
        {"interventions": "Quick, on automata", "othello-board": "Full, on Othello"},
    ),
)
