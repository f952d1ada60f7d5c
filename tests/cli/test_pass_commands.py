from pathlib import Path

import matplotlib
import pytest

import graphnet as gn
from graphnet.model.saving import files
from graphnet_passes.obd.loop import Pruning
from tests.model.support import bits

PRUNE = "prune m.safetensors pets.csv --retrain-epochs 0"


def test_the_result_is_saved_within_its_budget_and_without_the_optimizer(run, model):
    result = run(f"{PRUNE} --max-params 30 --json").json
    assert result["parameters"] == result["report"]["summary"]["reached"] == 30
    assert not any("optimizer" in name for name in files.read(result["file"]).arrays)
    assert "error: max_params 3 is out of reach" in run(f"{PRUNE} --max-params 3").err


def test_curves_compares_the_criteria(run, model, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    assert run(f"{PRUNE} --curves c.gif").refused(".svg, .png, .pdf")
    assert run(f"{PRUNE} --curves c.svg").status == 0
    picture = Path("c.svg").read_text()
    assert all(
        text in picture for text in ("OBS: ", "OBD: ", "magnitude: ", "random: ", "weights left")
    )


def test_saliency_is_drawn_from_the_report_or_from_data(run, model):
    assert run("render m.safetensors --view saliency").refused("--data")
    assert "20 of 20 weights" in run("render m.safetensors --view saliency --data pets.csv").out
    run(f"{PRUNE} --remove 0.5 --nodes hidden --out p.safetensors")
    dot = run("render p.safetensors --view saliency --out p.svg --json").json["dot"]
    assert "10 of 20 weights (50%)" in dot
    assert dot == gn.render(gn.load("p.safetensors"), view="saliency")


def test_features_are_ranked(run, model):
    assert run("render m.safetensors --view features --data pets.csv").refused("--out")
    assert run("render m.safetensors --view features --data pets.csv --out f.png").status == 0
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(gn.GraphnetError, match='level="feature"'):
        gn.plot(model.apply("obd", "pets.csv", remove=0), "f.png", view="features")


@pytest.mark.parametrize("level", ["weight", "unit"])
def test_prune_goes_on_after_ctrl_c_to_the_same_bits(run, model, monkeypatch, level):
    line = f"prune m.safetensors pets.csv --level {level} --rounds 3 --retrain-epochs 3"
    whole = run(f"{line} --out whole.safetensors --json").json["file"]
    rounds, next_round = [], Pruning.next_round

    def interrupted_once(pruning, state):
        rounds.append(len(state.rounds))
        if rounds == [1, 2]:
            raise KeyboardInterrupt
        return next_round(pruning, state)

    monkeypatch.setattr(Pruning, "next_round", interrupted_once)
    assert run(f"{line} --resume").refused("to resume")
    stopped = run(line)
    assert stopped.status == 130 and "after round 1 of obd" in stopped.err
    assert stopped.err.endswith(f"{line} --out m.pruned.safetensors --resume\n")
    assert "cannot resume" in run(f"{line} --remove 0.3 --resume").err

    assert run(f"{line} --resume --json").json["file"] == "m.pruned.safetensors"
    assert rounds == [1, 2, 2, 3] and not list(Path().glob("*unfinished*"))
    assert bits(gn.load("m.pruned.safetensors")) == bits(gn.load(whole))


def test_a_plugin_brings_a_command_with_flags_of_each_type(run, model):
    Path("shrink.py").write_text("""
import graphnet as gn

@gn.register("shrinking")
class Shrinking(gn.Pass):
    outcome = "shrunk"
    factor: float = 1.0
    negate: bool = False

    def edit_model(self, model, data):
        factor = -self.factor if self.negate else self.factor
        model.set_weights({n: factor * model.weights[n] for n in [f"{self.nodes[0]}.weight"]})
        return model

@gn.register("shrink")
class Shrink(gn.Command):
    applies = "shrinking"
    note: str = ""

    def finish(self, result, apply):
        open("note", "w").write(self.note)
""")
    line = "--plugin shrink.py shrink m.safetensors pets.csv --nodes hidden"
    assert run(f"{line} --factor half").refused("factor")
    assert run(f"{line} --factor 0.5 --negate --note 1e3").status == 0
    weights = gn.load("m.shrunk.safetensors").weights["hidden.weight"]
    assert (weights == model.weights["hidden.weight"] / -2).all()
    assert Path("note").read_text() == "1e3"


def test_the_core_does_not_name_the_pass():
    sources = Path(gn.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "obd" in path.read_text(encoding="utf-8").lower()]
