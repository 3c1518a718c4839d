"""Test a transformers checkpoint that has its own vocabulary.

The first part stands in for your own training: it saves a small GPT-2 and its tokenizer under
`checkpoints/`. The second tests that checkpoint, and checks the lab's loss by hand.
"""

import os

import torch
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import worldlab

STEPS = 400
TESTS = 200

world = worldlab.world({"kind": "lattice", "states": 5, "length": 24})
token_ids = {"<s>": 0, "R": 1, "L": 2, "stay": 3}  # in an order of the model's own


def encode(sequences):
    names = world.vocabulary()
    return torch.tensor([[0, *(token_ids[names[token]] for token in row)] for row in sequences])


torch.manual_seed(0)
config = GPT2Config(vocab_size=4, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
gpt = GPT2LMHeadModel(config).eval()  # without dropout
optimizer = torch.optim.AdamW(gpt.parameters(), lr=0.002)
for batch in encode(world.sequences("train", 32 * STEPS)).split(32):
    torch.nn.functional.cross_entropy(gpt(batch[:, :-1]).logits.mT, batch[:, 1:]).backward()
    optimizer.step()
    optimizer.zero_grad()
gpt.save_pretrained("checkpoints/my-gpt")
tokenizer = Tokenizer(models.WordLevel(token_ids))
PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(
    "checkpoints/my-gpt"
)

# `tokens: native` looks the world's tokens up in the tokenizer, and adds no text around them.
os.environ["WORLDLAB_MODEL_FOLDERS"] = "checkpoints"
model = {"kind": "hf", "name": "my-gpt", "tokens": "native"}
diagnostics = [{"kind": "next_token", "n": TESTS}, {"kind": "length", "n": TESTS}]
result = worldlab.evaluate(model, world, diagnostics)

ids = encode(world.sequences("id", TESTS))
logits = gpt(ids[:, :-1]).logits[..., 1:]  # the lab renormalises over the world's tokens
by_hand = torch.nn.functional.cross_entropy(logits.mT, ids[:, 1:] - 1).item()
loss = result.metric("loss", diagnostic="next_token")
oracle = result.metric("loss", diagnostic="next_token", control="oracle")
print(f"Loss: {loss.value:.4f} in the lab, {by_hand:.4f} by hand; oracle: {oracle.value:.4f}")
for split in world.test_splits():  # prefixes of up to one, two and four times the training length
    excess = result.metric("excess_cross_entropy", split=split)
    print(f"Excess loss on {split}: {excess.value:.4f} ({excess.low:.4f} to {excess.high:.4f})")
