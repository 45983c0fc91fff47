"""Scores through verl's reward worker, set up by the arguments, and writes to verl.json."""

import json
import sys
from pathlib import Path

import hydra
import numpy as np
import tiny
import torch
from verl import DataProto
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

tokenizer = tiny.tokenizer()
tokenizer.save_pretrained("tokenizer")
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    config = hydra.compose("ppo_trainer", ["actor_rollout_ref.model.path=tokenizer", *sys.argv[1:]])
responses = torch.tensor([[tokenizer.convert_tokens_to_ids(answer)] for answer in tiny.ANSWERS])
batch = DataProto.from_dict(
    tensors={"responses": responses, "attention_mask": torch.ones_like(responses)},
    non_tensors={
        "data_source": np.array(["spider"] * len(responses), dtype=object),
        "reward_model": np.array([{"ground_truth": tiny.GOLD} for _ in responses]),
        "extra_info": np.array([{"db_id": "shop"} for _ in responses]),
    },
)
worker = RewardLoopWorker(config)
outputs = worker.loop.run_until_complete(worker.compute_score_batch(batch))
Path("verl.json").write_text(json.dumps(outputs))
