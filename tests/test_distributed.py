"""Two data-parallel workers against one worker, on the same global batches."""

from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist

from dasweep.engine.distributed import DistributedContext
from dasweep.engine.trainer import Trainer
from dasweep.methods import METHODS
from tests.synthetic import CUSTOM_NETWORK, MLP_CASES, make_task_for_network, make_trial

# Batch norm uses each worker's local rows, so the image network here has none.
CASES = MLP_CASES + [(method, {"name": CUSTOM_NETWORK, "jitter": True}) for method in METHODS]


@dataclass
class LocalShard:
    """One worker's slice of every batch of `shard`."""

    shard: object
    context: DistributedContext

    def iterate_batches(self, batch_size, seed, start_step, prepare):
        rank, world_size = self.context.rank, self.context.world_size
        indices = np.arange(batch_size * rank, batch_size * (rank + 1))
        for batch in self.shard.iterate_batches(batch_size * world_size, 0, start_step, prepare):
            yield batch.select(indices)


def compute_first_moments(context):
    """Return Adam's first moments for each case: of the classifier and any auxiliary network."""
    results = []
    for method, settings in CASES:
        task = make_task_for_network(settings.get("name", "mlp"))
        domains = {
            k: replace(d, shard=LocalShard(d.shard, context)) for k, d in task.domains.items()
        }
        trials = [make_trial(method, seed, **settings | {"steps": 3}) for seed in (1, 2)]
        trainer = Trainer(trials, replace(task, domains=domains), context)
        with patch("dasweep.engine.networks.precision.has_bfloat16", return_value=False):
            list(trainer.run())
        state = trainer.state_dict()
        results.append({name: state[name].cpu() for name in state if "first_moment" in name})
    return results


def run_worker(rank, directory, backend, devices):
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{directory}/store", rank=rank, world_size=2)
    torch.save(
        compute_first_moments(DistributedContext(torch.device(devices[rank]), rank, 2)),
        directory / str(rank),
    )
    dist.destroy_process_group()


def requires_gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} GPU(s)")


@pytest.mark.parametrize(
    ("backend", "devices"),
    [
        ("gloo", ["cpu", "cpu"]),
        pytest.param("gloo", ["cuda:0", "cuda:0"], id="1 gpu", marks=requires_gpus(1)),
        pytest.param("nccl", ["cuda:0", "cuda:1"], id="2 gpu", marks=requires_gpus(2)),
    ],
)
def test_two_workers_match_gradients_of_one_worker(backend, devices, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_worker, (tmp_path, backend, devices), nprocs=2)
    first, second = (torch.load(tmp_path / str(rank)) for rank in range(2))
    single_worker = compute_first_moments(DistributedContext(torch.device(devices[0])))
    for case, expected, actual, other in zip(CASES, single_worker, first, second, strict=True):
        assert max(gradient.norm() for gradient in expected.values()) > 1e-4
        for name, gradient in expected.items():
            assert (actual[name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-6, (case, name)
            assert torch.equal(actual[name], other[name]), (case, name)
