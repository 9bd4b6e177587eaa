"""What earlier releases pickled. Never change the files."""

import pickle
from pathlib import Path

import steptare
import steptare.lightning
import steptare.state


def test_a_pickle_of_the_first_release_opens_whole():
    stored = pickle.loads((Path(__file__).parent / "version1/objects.pickle").read_bytes())
    assert (type(stored["run"]), stored["run"].name) == (steptare.Run, "stored")
    assert (type(stored["summary"]), stored["summary"]["train_samples_per_second"]) == (steptare.Summary, 2)
    assert "stored" in str(stored["summary"]) and stored["world"].ranks[0].state == "finished"
    assert [stored[name].run.finish() and stored[name].run.name for name in ("callback", "script")] == [
        "mine",
        "script",
    ]
    assert stored["wrapped"].size is len
    assert (type(stored["shard"]), stored["shard"].data.tolist()) == (steptare.state.Shard, [1, 1])
    assert type(stored["error"]) is steptare.state.CheckpointError


def test_a_pickle_of_the_second_release_opens_whole():
    stored = pickle.loads((Path(__file__).parent / "version1/objects_0_2.pickle").read_bytes())
    assert stored["summary"]["train_samples_per_second"] == 2 and "stored" in stored["summary"]._repr_html_()
    assert stored["world"].details[0].outcome == "finished"
    assert [stored[name].run.finish() and stored[name].run.name for name in ("callback", "script")] == [
        "mine",
        "script",
    ]
    assert stored["wrapped"].size is len
