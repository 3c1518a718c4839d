"""Extracts the answer from a model's reply, in time proportional to the length of the reply.

1. Reasoning is removed, and reasoning that never ends leaves no answer (`reasoning`).
2. LaTeX, Markdown and Unicode are rewritten in one plain notation (`notation`).
3. A number is read whole, with its sign, separators, exponent and unit, or not at all
   (`quantities` and `values`).
4. Only the final answer counts. If it cannot be read, no earlier value replaces it
   (`marks`, `subjects`, `answers` and `choices`).
"""

from simulators.reading.answers import final_json, final_numbers
from simulators.reading.choices import final_choice
from simulators.reading.marks import after_answer_mark, before_explanation
from simulators.reading.notation import plain
from simulators.reading.quantities import Unreadable, WrongShape, as_number, as_vector
from simulators.reading.reasoning import without_reasoning
from simulators.reading.subjects import Asked

__all__ = [
    "Asked",
    "Unreadable",
    "WrongShape",
    "after_answer_mark",
    "as_number",
    "as_vector",
    "before_explanation",
    "final_choice",
    "final_json",
    "final_numbers",
    "plain",
    "without_reasoning",
]
