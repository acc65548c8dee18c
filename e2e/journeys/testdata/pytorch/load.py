"""Loads what train.py saved, in one process, and compares it with each rank's own copy."""
import sys

import torch
import torch.distributed.checkpoint as dcp

folder = sys.argv[1]
state = {f"weight{rank}": torch.zeros(256, 256) for rank in range(2)}
dcp.load(state, checkpoint_id=f"{folder}/dcp")
for rank in range(2):
    assert torch.equal(state[f"weight{rank}"], torch.load(f"{folder}/expected{rank}.pt"))
print("the checkpoint is whole")
