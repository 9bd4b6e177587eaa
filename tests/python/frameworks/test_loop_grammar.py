"""Programs drawn from a grammar of loop shapes, run on real torch: each figure is right, or it is marked.

Set STEPTARE_TEST_PROGRAMS for more of them.
"""

import contextlib
import gc
import itertools
import os
import random

import torch
from timed import SlowToSave
from watched import Net, watched

SOURCES = ["loader", "epochs", "read_ahead", "endless", "cycled", "preloaded", "zipped", "drawn", "sliced"]
SOURCES += ["rolled_out", "acted", "resumed"]
BODIES = [
    "plain",
    "pieces",
    "teacher",
    "gan",
    "two_stage",
    "closure",
    "two_optimisers",
    "by_hand",
    "by_data",
    "in_backward",
    "own_labels",
]
ASIDES = [None, None, "loader", "drawn", "sampling", "loader_in_train_mode", "forgets_eval_mode", "save", "averaged"]


class Program:
    def __init__(self, job, rng):
        self.job, self.clock = job, job.clock
        self.shape = shape = {
            "source": rng.choice(SOURCES),
            "body": rng.choice(BODIES),
            "aside": rng.choice(ASIDES),
            "every": rng.choice([5, 7, 11]),
            "evaluates_first": rng.random() < 0.3,
            "logging": rng.choice([0, 0, 0.25]),
            "before": rng.choice([0, 30]),
            "after": rng.choice([0, 50]),
            "probes": rng.random() < 0.2,
            "short_last": rng.random() < 0.5,
        }
        shape["accumulated"] = rng.choice([1, 1, 2, 3]) if shape["body"] in ("plain", "teacher", "by_hand") else 1
        shape["skips"] = shape["body"] == "plain" and rng.random() < 0.3
        self.steps = self.samples = self.evaluated = self.aside_time = 0

    def batches(self):
        job, kind, short = self.job, self.shape["source"], self.shape["short_last"] * 2
        if kind == "loader":
            yield from job.loader(144 - short, shuffle=True)
        elif kind in ("epochs", "read_ahead", "preloaded"):
            loader = job.loader(48 - short)
            for _ in range(3):
                source = iter(list(loader) if kind == "preloaded" else loader)
                held = next(source)
                while kind == "read_ahead" and held is not None:
                    batch, held = held, next(source, None)
                    yield batch
                if held is not None:
                    yield from itertools.chain([held], source)
        elif kind == "endless":
            self.kept = itertools.chain.from_iterable(itertools.repeat(job.loader(28 - short)))
            yield from itertools.islice(self.kept, 36)
        elif kind == "cycled":
            yield from itertools.islice(itertools.cycle(job.loader(20 - short)), 36)
        elif kind == "zipped":
            yield from map(torch.cat, zip(job.loader(144), job.loader(400), strict=False))
        elif kind == "rolled_out":
            for _ in range(6):
                yield from torch.cat([self.act(2) for _ in range(12)])[torch.randperm(24)].split(4)
        elif kind == "acted":
            memory = torch.randn(4, 3)
            for _ in range(36):
                memory = torch.cat([memory, self.act(1)])
                yield memory[torch.randint(len(memory), (4,))]
        elif kind == "resumed":
            source, began = iter(job.loader(184 - short)), self.clock.now()
            for _ in range(10):
                next(source)
            self.aside_time += self.clock.now() - began
            yield from source
        elif kind == "drawn":
            yield from (job.draw() for _ in range(36))
        else:
            yield from torch.randn(144 - short, 3).split(4)

    def act(self, rows):
        with self.job.evaluating():
            self.job.model(observation := self.job.draw(rows))
        return observation

    def prepare(self):
        job, kind = self.job, self.shape["body"]
        self.other = Net(self.clock, 3)
        self.averaged = Net(self.clock).requires_grad_(False).eval()
        if self.shape["probes"]:
            with torch.device("meta"):
                Net(self.clock)(torch.ones(5, 3)).sum().backward()
        self.optimizers = [] if kind.startswith("by_") else [job.optimizer()]
        if kind == "teacher":
            self.other.eval()
        elif kind in ("gan", "two_optimisers"):
            self.optimizers.append(job.optimizer(self.other))
        elif kind == "two_stage":
            self.optimizers[0].add_param_group({"params": self.other.parameters()})
        elif kind == "in_backward":
            own = {each: torch.optim.SGD([each], lr=0.01) for each in job.model.parameters()}
            self.hooks = [each.register_post_accumulate_grad_hook(lambda at: own[at].step()) for each in own]

    def forward_and_backward(self, x):
        model, other, kind = self.job.model, self.other, self.shape["body"]
        if kind == "pieces":
            for piece in x.split(2):
                model(piece).sum().backward()
        elif kind == "teacher":
            with torch.no_grad():
                target = other(x)
            (model(x) - target).sum().backward()
        elif kind == "own_labels":
            with self.job.evaluating():
                target = model(x)
            (model(x) - target).sum().backward()
        elif kind == "gan":
            model(x).sum().backward()
            fake = other(torch.randn(len(x), 3))
            model(fake.detach()).sum().backward()
            self.optimizers[0].step()
            model(fake).sum().backward()
            self.optimizers[1].step()
        elif kind in ("two_stage", "two_optimisers"):
            model(other(x).relu()).sum().backward()
        elif kind == "closure":
            self.optimizers[0].step(lambda: [model(x[:]).sum().backward() for _ in range(3)])
        else:
            model(x).sum().backward()

    def update(self):
        kind = self.shape["body"]
        if kind.startswith("by_"):
            self.clock.advance(0.125)
            with torch.no_grad():
                for each in self.job.model.parameters():
                    (each.data if kind == "by_data" else each).add_(1)
        elif kind not in ("gan", "closure", "in_backward"):
            for optimizer in self.optimizers:
                optimizer.step()

    def aside(self):
        job, kind, began = self.job, self.shape["aside"], self.clock.now()
        if kind == "save":
            torch.save(SlowToSave(self.clock), os.devnull)
        elif kind is not None:
            in_eval_mode = kind not in ("loader_in_train_mode", "forgets_eval_mode")
            with job.evaluating() if in_eval_mode else contextlib.nullcontext():
                size = 1 if kind == "sampling" else 4
                for x in job.loader(10) if kind.startswith("loader") else (job.draw(size) for _ in range(3)):
                    with torch.no_grad():
                        (self.averaged if kind == "averaged" else job.model)(x)
                    self.evaluated += len(x)
        self.aside_time += self.clock.now() - began

    def run(self):
        shape = self.shape
        self.prepare()
        self.clock.advance(shape["before"])
        if shape["evaluates_first"] and shape["aside"] in ("loader", "drawn", "save"):
            self.aside()
        began, self.aside_time = self.clock.now(), 0
        for index, x in enumerate(self.batches(), 1):
            self.forward_and_backward(x)
            self.samples += len(x)
            if index % shape["accumulated"] == 0 and not (shape["skips"] and index == 12):
                self.update()
                self.steps += 1
                self.clock.advance(shape["logging"])
                if self.steps % shape["every"] == 1 and index < 36:
                    self.aside()
        self.seconds = self.clock.now() - began - self.aside_time
        self.clock.advance(shape["after"])
        for hook in getattr(self, "hooks", ()):
            hook.remove()


def judge(seed):
    """The shape, the wrong figures without a mark, and the marks."""
    with watched(collect=False) as job:
        program = Program(job, random.Random(seed))
        program.run()
        found = job.done()
    steps, samples, seconds = found.get("train", (0, 0, 0))
    wrong = {
        "train_steps": steps != program.steps,
        "train_samples": samples != program.samples,
        "train_runtime": abs(seconds / program.seconds - 1) > 0.02,
        # What is not told from training is in training's time, which is then marked.
        "eval_samples": found.get("eval", (0, 0))[1] != program.evaluated and "train_runtime" not in job.doubts,
    }
    truth = (program.steps, program.samples, program.seconds, program.evaluated)
    unmarked = [key for key in wrong if wrong[key] and key not in job.doubts]
    return program.shape, unmarked and (unmarked, found, truth), job.doubts


def test_every_figure_is_right_or_marked_and_few_are_marked():
    gc.collect()
    # So each program's objects stay young, and freeing them takes no walk through the whole heap.
    gc.disable()
    try:
        seeds = range(int(os.environ.get("STEPTARE_TEST_PROGRAMS", "200")))
        results = [(gc.collect(1), *judge(seed))[1:] for seed in seeds]
    finally:
        gc.enable()
    wrong = [f"{shape} {unmarked}" for shape, unmarked, _ in results if unmarked]
    assert not wrong, "\n".join(wrong)
    # A mark on everything would pass the check above.
    # Small batches before the first step, and then a new loader with larger ones: that could be a rollout.
    unclear = {"source": "zipped", "aside": "drawn", "evaluates_first": True}.items()
    needless = [f"{shape} {doubts}" for shape, _, doubts in results if doubts and not unclear <= shape.items()]
    assert not needless, "\n".join(needless)
