"""The parameters that are hashed into a kind's keys even when they have their default values.

Stored keys and the seeds of test items are hashes of these parameters, so a released entry must
never change. A parameter that is missing from its kind's entry is hashed only when it differs from
its default. A kind without an entry, such as a plugin's, has all of its parameters hashed.
"""

_NAMES = {
    # Worlds
    "point_mass": "preset objects tasks dimensions steps dt mass position velocity force "
    "wall_share units ood_steps ood_objects",
    "weights": "architecture",
    "automaton": "name regex file states remainder symbols seed length long_strings stop",
    "lattice": "states length",
    "taxi": "routes size seed edges nodes file length",
    "othello": "",
    "seating": "length",
    "orbits": "preset planets length axis intervals offset prompt_steps",
    "lever": "preset objects latent mean weights density hidden seed",
    "hmm": "name file length x a",
    # Models
    "hf": "name revision precision chat_template thinking max_new_tokens batch_size quantization",
    "endpoint": "name max_new_tokens max_requests",
    "scratch": "architecture size positions layers context bins window",
    "run": "id max_new_tokens",
    "oracle": "",
    "baseline": "name order",
    "classical": "name degree",
    "law_module": "shuffle",
    "outputs": "file name",
    # Methods
    "zero_shot": "",
    "few_shot": "shots",
    "lora": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size rank "
    "alpha targets gradient_checkpointing max_length",
    "scratchpad": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "rank alpha targets gradient_checkpointing max_length",
    "stepwise": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "rank alpha targets gradient_checkpointing max_length",
    "probe_guided": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "rank alpha targets gradient_checkpointing max_length weight probe_samples "
    "control",
    "selective": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "rank alpha targets gradient_checkpointing max_length cost tolerance "
    "threshold_items choice_weight",
    "finetune": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "evaluate_at gradient_checkpointing max_length optimiser",
    "linear_head": "samples dev_items",
    "kernel_edit": "columns scales samples dev_items",
    "pretrain": "steps learning_rate batch_size samples dev_items dev_checks micro_batch_size "
    "noise",
    "fit": "samples",
    "pipeline": "hint samples shown",
    # Diagnostics
    "accuracy": "n splits tolerance recheck",
    "sampling": "n splits samples temperature top_p tolerance vote_digits",
    "next_token": "n",
    "length": "n",
    "same_state": "n walks",
    "probe": "n splits samples dev_items random_weights",
    "myhill_nerode": "n epsilon depth compression_suffixes distinction_suffixes boundary_size "
    "max_length",
    "extraction": "n max_length max_states max_queries",
    "routes": "n",
    "detours": "n p curve",
    "map": "n max_degree max_distance",
    "next_position": "n",
    "inductive_bias": "steps batch_size learning_rate tasks n examples splits",
    "transfer": "steps batch_size learning_rate n tasks samples",
    "force_law": "steps batch_size learning_rate n samples logarithm",
    "tv_distance": "n items",
    "structure": "n items",
    "arithmetic": "n splits tolerance",
    "belief": "n samples dev_items random_weights",
    "intervention": "n samples dev_items scale layers random_weights",
}

ALWAYS_KEYED = {kind: frozenset(names.split()) for kind, names in _NAMES.items()}
