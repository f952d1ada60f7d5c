"""No command destroys what it did not make."""

from pathlib import Path

import pytest
from PIL import Image

import graphnet as gn
from tests.cli.conftest import write_spec

TRAIN = "train net.json pets.csv --out m.safetensors"
STOPPING = """
import graphnet as gn

@gn.register("stop_once")
class StopOnce(gn.Pass):
    def edit_model(self, model, data):
        import os
        if not os.path.exists("stopped"):
            open("stopped", "w").close()
            raise {}
        return model
"""


def snapshot():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "gn.DivergedError('diverged')"])
@pytest.mark.parametrize("flag", ["--force", "--resume"])
def test_an_old_model_is_replaced_only_by_a_run_that_ends_well(run, flag, error):
    Path("stop.py").write_text(STOPPING.format(error))
    Path("stopped").touch()
    write_spec(passes=[{"pass": "stop_once"}])
    line = f"{TRAIN} --plugin stop.py --checkpoint-every 0"
    assert run(f"{line} --epochs 1").status == 0
    before = snapshot()

    Path("stopped").unlink()
    failed = run(f"{line} --epochs 2 {flag}")
    assert failed.status and "m.safetensors is as it was" in failed.err
    assert before.items() < snapshot().items()
    assert run(line).refused("exists")

    result = run(f"{line} --resume --json").json
    assert (result["file"], result["unpruned"]["file"]) == (
        "m.safetensors",
        "m.unedited.safetensors",
    )
    assert snapshot().keys() == before.keys()
    assert {gn.load(name).train_state.epochs_begun for name in Path().glob("m.*")} == {2}


@pytest.mark.parametrize("name", ["pets.csv", "net.json"])
def test_predict_replaces_a_table_or_a_spec_only_by_force(run, model, name):
    Path("new.csv").write_text("id,a,b\n1,2,3\n")
    before, line = snapshot(), f"predict m.safetensors new.csv --out {name}"
    assert run(line).refused("--force") and snapshot() == before
    assert run(f"{line} --force").status == 0
    assert Path(name).read_text().startswith("pet,p_cat,p_dog\n")


@pytest.mark.parametrize("flag", ["", "--json"])
def test_predict_may_replace_its_own_probabilities(run, model, flag):
    Path("new.csv").write_text("a,b\n2,3\n")
    for data in "pets.csv", "new.csv":
        assert run(f"predict m.safetensors {data} --out answers {flag}").status == 0
    assert Path("answers").read_text().count("p_cat") == 1


def test_a_table_with_the_columns_of_a_regression_is_not_taken_for_one(run):
    write_spec(
        inputs={"x": {"shape": [1]}},
        nodes=[{"name": "y", "op": "dense", "units": 1}],
        loss={"op": "mse"},
        data={"target": "y"},
    )
    Path("train.csv").write_text("a,y\n1,2\n3,4\n")
    Path("new.csv").write_text("a\n1\n")
    gn.compile("net.json", data="train.csv").save("m.safetensors")
    assert run("predict m.safetensors new.csv --keep a --out train.csv").refused("--force")


@pytest.mark.parametrize("name", ["a.png", "a.pdf", "a.svg", "a.dot"])
def test_a_picture_replaces_only_an_earlier_picture_of_graphnets(run, name):
    Path(name).write_text("a holiday photo")
    assert run(f"render net.json --out {name}").refused("--force")
    assert run(f"render net.json --out {name} --force").status == 0
    assert run(f"render net.json --out {name}").status == 0
    if name == "a.png":
        with Image.open(name) as image:
            image.verify()


def test_neither_a_report_nor_curves_replace_the_users_file(run, model):
    for name in "index.html", "logo.svg":
        Path(name).write_text("precious")
    assert run("train net.json pets.csv --report index.html").refused("--force")
    assert run("prune m.safetensors pets.csv --curves logo.svg").refused("--force")
