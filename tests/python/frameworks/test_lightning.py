"""Real Lightning on the manual clock: a sample takes 0.125 s to load, a batch 1 s, a save 5 s."""

import csv
import itertools
import pickle
import types

import lightning.pytorch as lightning
import pytest
import pytorch_lightning
import steptare
import steptare.lightning
import timed
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from steptare.lightning import SteptareCallback
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Samples(timed.Samples):
    def sample(self):
        return torch.ones(3), 1.0


class Steps:
    def __init__(self, clock):
        super().__init__()
        self.clock = clock
        self.layer = torch.nn.Linear(3, 1)

    def loss(self, batch):
        self.clock.advance(1)
        return self.layer(batch[0]).square().mean()

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch):
        self.loss(batch)

    def predict_step(self, batch):
        return self.loss(batch)

    def on_save_checkpoint(self, checkpoint):
        self.clock.advance(5)

    def configure_optimizers(self):
        self.clock.advance(30)
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Module(Steps, lightning.LightningModule):
    pass


@pytest.fixture
def loader(clock):
    return lambda count: DataLoader(Samples(clock, count), batch_size=4)


@pytest.fixture
def make(clock, tmp_path):
    def make(*callbacks, package=lightning, work=None, **options):
        callback = SteptareCallback(clock=clock, work=work)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        options = {"max_epochs": 1, "enable_checkpointing": False, "num_sanity_val_steps": 0, **quiet, **options}
        return package.Trainer(callbacks=[*callbacks, callback], default_root_dir=tmp_path, **options), callback

    return make


def figures(callback, prefix, *names):
    summary = callback.run.summary()
    assert callback.run.snapshot().errors == {}
    return [summary.get(f"{prefix}_{name}") for name in names]


def test_validation_saves_and_set_up_are_taken_off_training(make, clock, loader):
    trainer, callback = make(max_epochs=2, enable_checkpointing=True, num_sanity_val_steps=1)
    trainer.fit(Module(clock), loader(10), loader(6))
    assert figures(callback, "train", "steps", "samples", "runtime", "data_wait_time") == [6, 20, 8.5, 2.5]
    assert figures(callback, "train", "checkpoint_time", "model_preparation_time") == [10, 30]
    assert figures(callback, "train", "gross_runtime", "steady_samples_per_second") == [55.5, 20 / 8.5]
    assert figures(callback, "eval", "steps", "samples", "runtime", "checkpoint_time") == [4, 12, 5.5, 0]
    assert figures(callback, "sanity_check", "samples", "runtime") == [4, 1.5]
    snapshot = callback.run.snapshot()
    assert (snapshot.run, snapshot.global_step, snapshot.total_steps) == ("Module", 6, 6)
    assert "save_checkpoint" not in vars(trainer)


def test_the_parts_of_a_step_are_found(make, clock, loader):
    module = Module(clock)
    module.layer.register_forward_hook(lambda *_: clock.advance(2))
    module.layer.weight.register_hook(lambda _: clock.advance(4))
    trainer, callback = make()
    trainer.fit(module, loader(10))
    parts = figures(callback, "train", *(f"part_{name}_time" for name in ("forward", "backward", "rest")))
    assert parts == [6, 12, 3]


def test_accumulation_with_validation_and_saves_in_mid_epoch(make, clock, loader, tmp_path):
    saves = ModelCheckpoint(tmp_path, every_n_train_steps=1, save_top_k=-1)
    trainer, callback = make(saves, accumulate_grad_batches=2, val_check_interval=3, enable_checkpointing=True)
    trainer.fit(Module(clock), loader(18), loader(4))
    assert figures(callback, "train", "steps", "samples", "runtime", "data_wait_time") == [3, 18, 7.25, 2.25]
    assert figures(callback, "train", "checkpoint_time") == [15]
    assert figures(callback, "eval", "steps", "runtime") == [1, 1.5]


def test_making_iterators_is_data_wait_and_other_callbacks_are_not(make, clock):
    class SlowStart(DataLoader):
        def __iter__(self):
            clock.advance(10)
            return super().__iter__()

    slow = LambdaCallback(
        on_train_epoch_start=lambda *_: clock.advance(3), on_validation_start=lambda *_: clock.advance(2)
    )
    trainer, callback = make(slow, max_epochs=2)
    trainer.fit(Module(clock), SlowStart(Samples(clock, 4), 4), SlowStart(Samples(clock, 4), 4))
    prefixes = callback.run.snapshot().prefixes
    # Lightning makes the first epoch's iterator, and starts the first epoch, as part of its set-up.
    assert [prefixes["train"].time[name] for name in ("prepare", "data_wait", "other", "step")] == [40, 11, 6, 2]
    assert [prefixes["eval"].time[name] for name in ("data_wait", "other", "step")] == [21, 4, 2]
    assert prefixes["train"].steady == prefixes["eval"].steady == 3


def test_each_function_of_the_trainer_has_its_prefix(make, clock, loader):
    trainer, callback = make()
    trainer.validate(Module(clock), [loader(5), loader(2)], verbose=False)
    trainer.test(Module(clock), loader(6), verbose=False)
    trainer.predict(Module(clock), loader(9))
    done = {
        name: (each.steps, each.work["samples"], each.net) for name, each in callback.run.snapshot().prefixes.items()
    }
    assert done == {"none": (0, 0, 0), "eval": (3, 7, 3.875), "test": (2, 6, 2.75), "predict": (3, 9, 4.125)}


def test_an_early_stop_and_a_resume_count_what_each_did(make, clock, loader, tmp_path):
    trainer, callback = make(max_steps=4, max_epochs=-1)
    trainer.fit(Module(clock), loader(8))
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    assert figures(callback, "train", "steps", "samples") == [4, 16]

    stop = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", trainer.global_step == 7)
    )
    trainer, callback = make(stop, max_epochs=50)
    trainer.fit(Module(clock), loader(8), ckpt_path=tmp_path / "saved.ckpt")
    assert figures(callback, "train", "steps", "samples", "samples_per_second") == [3, 12, 12 / 4.5]
    assert (callback.run.snapshot().first_step, callback.run.snapshot().global_step) == (4, 7)


@pytest.mark.parametrize("wrapped", [True, False])
def test_two_optimisers_make_one_step(make, clock, loader, wrapped):
    class Adversarial(Module):
        automatic_optimization = False
        flops_per_batch = 100

        def training_step(self, batch):
            self.manual_backward(self.loss(batch))
            for optimizer in self.optimizers(use_pl_optimizer=wrapped):
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([parameter], lr=0.01) for parameter in self.parameters()]

    trainer, callback = make()
    trainer.fit(Adversarial(clock), loader(10))
    assert figures(callback, "train", "steps", "samples", "flops") == [3, 10, 300]


@pytest.mark.parametrize(("batches_per_step", "steps"), [(1, 3), (2, 2)])
def test_a_step_that_fetches_for_itself(make, clock, loader, batches_per_step, steps):
    class Fetching(Module):
        def training_step(self, dataloader_iter):
            return sum(self.loss(batch) for batch, _, _ in itertools.islice(dataloader_iter, batches_per_step))

    trainer, callback = make()
    trainer.fit(Fetching(clock), loader(10))
    assert figures(callback, "train", "steps", "samples", "data_wait_time", "runtime") == [steps, 10, 1.25, 4.25]


def test_a_stream_of_text_has_its_tokens_counted(make, clock):
    class Texts(torch.utils.data.IterableDataset):
        def __iter__(self):
            for _ in range(10):
                clock.advance(0.125)
                yield {"input_ids": torch.ones(3), "attention_mask": torch.tensor([1, 1, 0])}

    class Reader(Module):
        def training_step(self, batch):
            return self.loss([batch.pop("input_ids")])

    trainer, callback = make(max_epochs=2)
    trainer.fit(Reader(clock), DataLoader(Texts(), batch_size=4))
    assert figures(callback, "train", "steps", "samples", "tokens", "padded_tokens") == [6, 20, 40, 60]


def test_an_exception_passes_through_and_closes_every_phase(make, clock, loader):
    class Failing(Module):
        def validation_step(self, batch, batch_idx):
            raise RuntimeError("out of memory")

    trainer, callback = make()
    with pytest.raises(RuntimeError, match="out of memory"):
        trainer.fit(Failing(clock), loader(8), loader(4))
    clock.advance(100)
    assert figures(callback, "train", "steps", "gross_runtime") == [2, 33.5]
    assert figures(callback, "eval", "steps", "samples") == [0, 0]


def test_figures_reach_the_loggers_at_lightnings_own_steps(make, clock, loader, tmp_path):
    logger = CSVLogger(tmp_path)
    trainer, callback = make(logger=logger, log_every_n_steps=2, max_epochs=2, num_sanity_val_steps=1)
    trainer.fit(Module(clock), loader(8), loader(6))
    with open(f"{logger.log_dir}/metrics.csv") as file:
        rows = list(csv.DictReader(file))

    def column(key):
        return [(int(row["step"]), float(row[key])) for row in rows if row[key]]

    assert column("steptare/train_samples_per_second") == [(1, 8 / 3), (3, 8 / 3), (4, 8 / 3)]
    assert column("steptare/eval_samples") == [(step, 6) for step, _ in column("val_loss")] == [(1, 6), (3, 6)]
    assert not any("sanity" in key for key in rows[0])
    assert set(trainer.callback_metrics) == {"val_loss"}
    assert callback.run.snapshot().prefixes["train"].scalars["learning_rate"] == 0.01


def test_a_compiled_module_has_its_compiles_taken_off(make, clock, loader):
    def backend(graph, inputs):
        clock.advance(60)
        return graph.forward

    class Compiled(Module):
        def loss(self, batch):
            return self.layer(batch[0]).square().mean()

        def on_train_batch_start(self, batch, batch_idx):
            clock.advance(1)

    torch.compiler.reset()
    trainer, callback = make(max_epochs=2)
    trainer.fit(torch.compile(Compiled(clock), backend=backend), loader(10))
    # The short batch recompiles.
    assert figures(callback, "train", "compiles", "jit_compilation_time", "samples_per_second") == [2, 120, 20 / 8.5]
    assert callback.run.snapshot().prefixes["train"].steady_steps == 4


def test_the_tuners_trials_are_not_training(make, clock, loader):
    class Tuned(Module):
        lr = 0.01

    trainer, callback = make(lightning.callbacks.LearningRateFinder(num_training_steps=3, early_stop_threshold=None))
    trainer.fit(Tuned(clock), loader(16), loader(4))
    assert figures(callback, "train", "steps", "samples") == [trainer.global_step, 4 * trainer.global_step]


def test_without_lightnings_private_methods_the_time_between_batches_is_data_wait(make, clock, loader, monkeypatch):
    monkeypatch.setattr(steptare.lightning, "watch_loops", lambda *args, **kwargs: None)
    trainer, callback = make(max_epochs=2)
    trainer.fit(Module(clock), loader(10), loader(6))
    assert figures(callback, "train", "steps", "samples", "runtime") == [6, 20, 8.5]
    assert figures(callback, "eval", "samples", "data_wait_time") == [12, 1.5]
    assert figures(callback, "train", "data_wait_time") == [2.5]


def test_the_older_package_name_and_a_work_function(make, clock, loader):
    class Older(Steps, pytorch_lightning.LightningModule):
        pass

    trainer, callback = make(package=pytorch_lightning, work=lambda batch: {"tokens": batch[0].numel()})
    trainer.fit(Older(clock), loader(10))
    assert figures(callback, "train", "steps", "samples", "tokens") == [3, 0, 30]


def test_the_run_is_the_same_before_and_after_and_a_copy_makes_its_own(make, clock, loader):
    trainer, callback = make()
    run = callback.run
    trainer.fit(Module(clock), loader(4))
    assert callback.run is run
    assert run.summary()["train_samples"] == 4
    twin = pickle.loads(pickle.dumps(SteptareCallback(steptare.Run("mine"))))
    assert (twin.run.snapshot().run, twin.run.snapshot().finished) == ("mine", False)
    with pytest.raises(TypeError, match="'sevre' is not an option"):
        SteptareCallback(sevre=":0")


def test_the_local_rank_is_lightnings_own(clock, monkeypatch):
    """Its launcher sets no RANK, and in a Slurm job all its processes have the task's SLURM_LOCALID."""
    for name, value in {"PROCID": 0, "LOCALID": 0, "NTASKS": 8, "STEP_ID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    trainer = types.SimpleNamespace(callbacks=[], distributed_sampler_kwargs=None)
    trainer.global_rank, trainer.world_size, trainer.local_rank = 5, 8, 1
    callback = SteptareCallback()
    monkeypatch.setattr(callback, "_start", lambda *arguments: None)
    callback.setup(trainer, Module(clock), "fit")
    assert (callback.run.snapshot().rank, callback.run.snapshot().local_rank) == (5, 1)
