"""A new diagnostic, which then runs on built-in worlds.

The usual test asks whether a model's likeliest token is legal. This one is stricter: it asks
whether every legal token is likelier than every illegal one.
"""

import numpy as np

import worldlab


@worldlab.register
class LegalFirst(worldlab.Diagnostic):
    """Whether the model ranks all legal tokens above all illegal ones."""

    better = {"all_legal_first": "higher", "top_is_legal": "higher"}  # noqa: RUF012

    def score(self, world, model, rng):
        state, prefix = world.start(), []
        for _ in range(rng.integers(2, world.training_length())):
            token = int(rng.choice(len(world.vocabulary()), p=world.probabilities(state)))
            if not world.legal(after := world.step(state, token)):
                break
            state, prefix = after, [*prefix, token]

        [probabilities] = model.next_token_probabilities([prefix])
        is_legal = np.isin(np.arange(len(probabilities)), world.legal(state))
        best_illegal = probabilities[~is_legal].max(initial=-1)
        values = {
            "all_legal_first": probabilities[is_legal].min() > best_illegal,
            "top_is_legal": probabilities[is_legal].max() > best_illegal,
        }
        return worldlab.Item(values, text=" ".join(world.vocabulary()[token] for token in prefix))


if __name__ == "__main__":
    print(f"{'n-gram model on':20}{'top is legal':>14}{'all legal first':>17}{'oracle':>8}")
    for world in ("lattice", "taxi", "othello"):
        result = worldlab.evaluate({"kind": "baseline", "name": "ngram"}, world, LegalFirst(n=500))
        top, strict = result.metric("top_is_legal"), result.metric("all_legal_first")
        oracle = result.metric("all_legal_first", control="oracle")
        print(f"{world:20}{top.value:14.0%}{strict.value:17.0%}{oracle.value:8.0%}")
