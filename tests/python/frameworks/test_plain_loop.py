"""What is inferred from loops as people write them. A sample takes 0.125 s to load, a batch 1 s."""

import collections
import itertools
import sys
import threading

import accelerate.data_loader
import pytest
import torch
from steptare._script import script_hooks
from steptare._script.script_run import ScriptRun
from torch.distributed import checkpoint
from torch.utils.data import DataLoader
from tqdm import tqdm


class Samples(torch.utils.data.Dataset):
    def __init__(self, clock, count):
        self.clock, self.count = clock, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.clock.advance(0.125)
        return torch.ones(3)


class Job:
    """The parts of a script, under the hooks of `steptare run`."""

    def __init__(self, clock):
        self.clock = clock
        self.holder = ScriptRun({"clock": clock}, None)
        self.holder.start()
        script_hooks._hook_torch(torch, self.holder.loops)
        script_hooks._hook_accelerate(accelerate.data_loader, self.holder.loops)
        self.model = torch.nn.Linear(3, 1)

    def loader(self, count, **options):
        return DataLoader(Samples(self.clock, count), batch_size=4, **options)

    def optimizer(self):
        return torch.optim.SGD(self.model.parameters(), lr=0.01)

    def forward(self, batch=None):
        self.clock.advance(1)
        return self.model(batch if isinstance(batch, torch.Tensor) else torch.ones(3)).sum()

    def train(self, optimizer, batch=None):
        self.forward(batch).backward()
        optimizer.step()

    def evaluate(self, batch):
        with torch.no_grad():
            self.forward(batch)

    def done(self):
        """Steps, samples and net seconds by prefix."""
        self.holder.loops.close()
        self.notes = "\n".join(self.holder.loops.notes())
        self.summary = self.holder.run.finish()
        snapshot = self.holder.run.snapshot()
        assert snapshot.errors == {}
        return {
            name: (each.steps, each.work["samples"], each.net) for name, each in snapshot.prefixes.items() if each.steps
        }


@pytest.fixture
def job(clock, monkeypatch):
    loaders = (DataLoader, accelerate.data_loader.DataLoaderShard, accelerate.data_loader.DataLoaderDispatcher)
    patched = [(torch, "save"), (torch.serialization, "save"), (torch.optim.Optimizer, "__init__")]
    for owner, name in patched + [(loader, "__iter__") for loader in loaders]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(sys.modules["torch.optim.optimizer"], "_global_optimizer_post_hooks", collections.OrderedDict())
    monkeypatch.setattr(torch.nn.modules.module, "_global_parameter_registration_hooks", collections.OrderedDict())
    return Job(clock)


def test_epochs_with_validation_and_saves(job, tmp_path):
    class Slow:
        def __reduce__(self):
            job.clock.advance(5)
            return int, ()

    optimizer, train, validation = job.optimizer(), job.loader(10, shuffle=True), job.loader(6)
    job.clock.advance(30)
    for _ in range(2):
        for index, batch in enumerate(tqdm(train)):
            job.train(optimizer, batch)
            if index == 1:
                torch.save(Slow(), tmp_path / "saved")
                for held_out in validation:
                    job.evaluate(held_out)
        job.clock.advance(100)
    assert job.done() == {"train": (6, 20, 8.5), "eval": (4, 12, 5.5)}
    assert [job.summary[f"train_{name}_time"] for name in ("checkpoint", "model_preparation", "data_wait")] == [
        10,
        30,
        2.5,
    ]
    assert "inferred train for the DataLoader loop at test_plain_loop.py:" in job.notes
    assert ": an optimiser steps in it" in job.notes
    assert ": another loop does the training" in job.notes


@pytest.mark.parametrize("clue", ["no_grad", "eval_mode"])
def test_validation_before_any_training_through_one_shared_function(job, clue):
    optimizer, loader = job.optimizer(), job.loader(8)
    for training in (False, True, False, True):
        job.model.train(training or clue != "eval_mode")
        with torch.set_grad_enabled(training or clue != "no_grad"):
            for batch in loader:
                job.train(optimizer, batch) if training else job.evaluate(batch)
    assert job.done() == {"train": (4, 16, 6), "eval": (4, 16, 6)}


def test_a_wrong_guess_is_corrected_after_one_batch_and_said(job):
    optimizer, validation, train = job.optimizer(), job.loader(12), job.loader(16)
    for _ in range(2):
        job.model.train()
        for batch in validation:
            job.evaluate(batch)
        job.model.eval()
        for batch in train:
            job.train(optimizer, batch)
    assert job.done() == {"train": (8, 32, 12), "eval": (6, 24, 9)}
    assert "taken for train until a batch went by without gradients: 1 of its batches" in job.notes
    assert "taken for eval until an optimiser stepped in it: 1 of its batches" in job.notes


def test_accumulation_with_a_last_update_after_the_loop(job):
    optimizer = job.optimizer()
    for _ in range(2):
        for index, batch in enumerate(job.loader(18)):
            job.forward(batch).backward()
            if index % 2:
                optimizer.step()
        optimizer.step()
        job.clock.advance(100)
    assert job.done() == {"train": (6, 36, 14.5)}


def test_an_endless_iterator_that_gathers_the_batches_of_a_step(job):
    optimizer, loader = job.optimizer(), job.loader(16, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(5):
        for batch in [next(batches), next(batches)]:
            job.forward(batch).backward()
        optimizer.step()
    assert job.done() == {"train": (5, 40, 15)}


def test_a_look_at_the_data_and_a_batch_fetched_but_not_used_are_no_work(job):
    loader = job.loader(40)
    kept = iter(loader)
    next(kept)
    optimizer = job.optimizer()
    for index, batch in enumerate(loader):
        if index == 3:
            break
        job.train(optimizer, batch)
    job.clock.advance(100)
    assert job.done() == {"train": (3, 12, 5)}


def test_zipped_loaders_and_two_optimisers_make_one_step(job):
    first, second = job.optimizer(), job.optimizer()
    for real, other in zip(job.loader(8), job.loader(40), strict=False):
        job.train(first, real)
        job.train(second, other)
    job.clock.advance(100)
    assert job.done() == {"train": (2, 16, 6)}


def test_updates_without_a_loader_are_steps_only(job):
    optimizer = job.optimizer()
    for _ in range(5):
        job.train(optimizer)
    assert job.done() == {"train": (5, 0, 4)}
    assert "train_samples_per_second" not in job.summary
    assert "steps only" in job.notes


def test_one_batch_trained_on_many_times(job):
    optimizer = job.optimizer()
    for batch in job.loader(8):
        for _ in range(3):
            job.train(optimizer, batch)
    assert job.done() == {"train": (6, 8, 7)}


def test_samples_are_the_loaders_count_or_the_batchs_or_left_out(job):
    optimizer = job.optimizer()
    for batch in job.loader(10, collate_fn=lambda samples: object()):
        job.train(optimizer, batch)
    with torch.no_grad():
        for batch in DataLoader(Samples(job.clock, 9), batch_sampler=[[0], [1, 2, 3, 4, 5]]):
            job.forward(batch)
        for batch in DataLoader(Samples(job.clock, 9), batch_sampler=[[0], [1]], collate_fn=lambda samples: object()):
            job.forward(batch)
    assert job.done() == {"train": (3, 10, 4.25), "eval": (4, 6, 5)}
    assert job.notes.count("has steps only") == 1


def test_accelerates_loaders_read_ahead(job):
    accelerator = accelerate.Accelerator(cpu=True)
    job.model, optimizer, loader = accelerator.prepare(job.model, job.optimizer(), job.loader(10))
    for _ in range(2):
        for batch in loader:
            job.train(optimizer, batch)
    assert job.done() == {"train": (6, 20, 8.5)}


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_is_a_save(job, monkeypatch, tmp_path):
    class Slow:
        def __reduce__(self):
            job.clock.advance(5)
            return int, ()

    for name in ("save", "async_save"):
        monkeypatch.setattr(checkpoint, name, getattr(checkpoint, name))
    # It calls torch.save for parts of its work, and those must not be what is seen.
    monkeypatch.setattr(torch, "save", torch.save.__wrapped__)
    script_hooks._hook_distributed_saves(checkpoint, job.holder.loops)
    optimizer = job.optimizer()
    for batch in job.loader(4):
        job.train(optimizer, batch)
        checkpoint.save({"slow": Slow()}, checkpoint_id=tmp_path)
    assert job.done() == {"train": (1, 4, 1.5)}
    assert job.summary["train_checkpoint_time"] == 5


def test_a_loop_with_no_optimiser_is_not_called_training(job):
    for batch in job.loader(8, shuffle=True):
        job.forward(batch)
    assert job.done() == {"loop": (2, 8, 3)}


def test_a_loader_on_another_thread_is_left_alone(job):
    batches = []
    thread = threading.Thread(target=lambda: batches.extend(job.loader(8)))
    thread.start()
    thread.join()
    assert (len(batches), job.done()) == (2, {})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_break_ends_the_loop_though_the_loader_keeps_its_workers(job):
    optimizer = job.optimizer()
    loader = DataLoader([torch.ones(3)] * 40, 4, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    for _ in range(2):
        for batch in loader:
            job.train(optimizer, batch)
            break
        job.clock.advance(100)
    assert job.done() == {"train": (2, 8, 2)}
    iterator = iter(loader)
    assert isinstance(iterator, torch.utils.data.dataloader._BaseDataLoaderIter)
    assert len(iterator) == 10


def test_a_loaders_exception_passes_through(job):
    job.optimizer()
    with pytest.raises(ZeroDivisionError):
        for _ in job.loader(8, collate_fn=lambda samples: 1 / 0):
            pass
    job.clock.advance(100)
    assert job.done() == {}
    assert job.summary["train_runtime"] == 0.5


def test_a_compiled_step_with_its_optimiser_compiles_no_more_than_it_would(job):
    def graphs_of_training():
        graphs = []

        def backend(graph, inputs):
            job.clock.advance(60)
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        torch.compiler.reset()
        optimizer = job.optimizer()

        @torch.compile(backend=backend)
        def step(batch):
            job.model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        for batch in job.loader(20):
            step(batch)
            job.clock.advance(1)
        return graphs

    watched = graphs_of_training()
    assert job.done() == {"train": (5, 20, 7.5)}
    assert job.summary["train_jit_compilation_time"] == 60 * len(watched) > 0
    sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.clear()
    job.holder.loops.stop()
    assert graphs_of_training() == watched
