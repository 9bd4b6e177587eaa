import torch
from steptare.bench.sharding import move
from torch import nn


def test_embedding_tables_take_less_memory_fully_sharded_than_whole(bench):
    status, cases, progress = bench(
        "examples/bench/models.py:embeddings",
        *("--mode=eager", "--task=training", "--world-size=1,2", "--sharding=fully_sharded"),
        *("--optimizer=adamw", "--warmup=1", "--steps=1"),
    )
    assert status == 0, progress
    [whole], halves = ([peak["host_bytes"] for peak in case["peak_memory"]] for case in cases.values())
    # Weights, gradients and two moments are 1 GiB whole, and each rank has half.
    assert len(halves) == 2 and max(halves) < whole - 2**27


CHECKED = """
    import copy
    from steptare.bench import sharding

    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(7, 4)
            self.blocks = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3), nn.Linear(3, 1), nn.Linear(1, 4))
            self.head = nn.Linear(4, 7)
            self.head.weight = self.table.weight
            self.register_buffer("scale", torch.full((4,), 3.0))

        def forward(self, ids):
            return self.head(self.blocks(self.table(ids)) * self.scale)

    def make():
        return Tied(), torch.arange(7)

    def check(module, placement):
        whole = copy.deepcopy(module)
        module = sharding.fully_sharded(module, placement)
        assert module.head.weight is module.table.weight
        assert len(module.table.weight.to_local()) == [4, 3][placement.rank]
        assert len(module.blocks[2].weight.to_local()) == [1, 0][placement.rank]
        output = module(torch.arange(7))
        torch.testing.assert_close(output, whole(torch.arange(7)))
        output.sum().backward()
        return module
"""


def test_a_fully_sharded_dense_model_keeps_its_values_and_its_tied_weights(bench, factory):
    model = factory(CHECKED)
    sharding = model.replace(":make", ":check")
    status, _, progress = bench(model, "--mode=eager", "--task=training", "--world-size=2", f"--sharding={sharding}")
    assert status == 0, progress


def test_replicas_are_real_processes_that_stay_equal_on_different_data(bench, factory, tmp_path):
    model = factory(f"""
        class Noting(nn.Linear):
            def forward(self, x):
                with open(f"{tmp_path}/{{os.getpid()}}.weights", "a") as file:
                    print(self.weight.tolist(), file=file)
                return super().forward(x)

        def make(batch_size):
            return Noting(2, 1), torch.full((batch_size, 2), 10.0 + 10 * int(os.environ["RANK"]))
    """)
    status, cases, progress = bench(model, "--mode=eager", "--task=training", "--world-size=2")
    assert status == 0, progress
    first, second = (path.read_text().splitlines() for path in tmp_path.glob("*.weights"))
    assert first == second and len(set(first)) == 15
    assert cases["eager-training-w2"]["batch_size"] == 8


def test_the_example_sharding_runs_on_one_rank_too(bench):
    status, _, progress = bench(
        "examples/bench/models.py:dense",
        *("--mode=eager", "--task=training", "--sharding=examples/bench/compressed.py:half_gradients"),
    )
    assert status == 0, progress


def test_the_rank_at_fault_is_named_and_not_the_one_that_waited(bench, factory):
    model = factory("""
        def make():
            if os.environ["RANK"] == "1":
                raise OSError("no data")
            return nn.ReLU(), torch.ones(1)
    """)
    status, cases, _ = bench(model, "--mode=eager", "--task=inference", "--world-size=2")
    assert (status, cases["eager-inference-w2"]["error"]) == (1, "rank 1: OSError: no data")


def test_a_module_on_meta_is_initialised_and_stays_tied():
    with torch.device("meta"):
        module = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    module[2].weight = module[0].weight
    module[2].bias = nn.Parameter(torch.full((5,), 7.0))
    move(module, torch.device("cpu"))
    assert module[2].weight is module[0].weight and module[0].weight.std() > 0
    assert module[1].running_var.tolist() == [1, 1, 1]
    assert module[2].bias.tolist() == [7] * 5
