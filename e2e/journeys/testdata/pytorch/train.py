"""Trains until SIGTERM, and then saves a checkpoint that has a shard from each rank."""
import signal
import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, TensorDataset

signals = 0


def count(*_):
    global signals
    signals += 1


signal.signal(signal.SIGTERM, count)
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = iter(DataLoader(TensorDataset(torch.randn(20000, 256)), batch_size=4, num_workers=2))
print("training", flush=True)

stopping = torch.zeros(1)
while not stopping.item():
    (batch,) = next(batches)
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    time.sleep(0.05)
    stopping.fill_(signals)
    dist.all_reduce(stopping)

# This is longer than torchrun would allow, and the workers must still be there after it.
time.sleep(35)
for _ in range(20):
    next(batches)
weight = model.weight.detach()
dcp.save({f"weight{rank}": weight}, checkpoint_id="dcp")
torch.save(weight, f"expected{rank}.pt")
print(f"saved after {signals} signal", flush=True)
dist.destroy_process_group()
