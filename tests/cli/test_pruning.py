from pathlib import Path

import matplotlib
import pytest

import graphnet as gn
from graphnet.model.saving import files

PRUNE = "prune m.safetensors pets.csv --retrain-epochs 0"


def test_the_result_is_saved_within_its_budget_and_without_the_optimizer(run, model):
    result = run(f"{PRUNE} --max-params 30 --json").json
    assert result["parameters"] == result["report"]["summary"]["reached"] == 30
    assert not any("optimizer" in name for name in files.read(result["file"]).arrays)
    assert "error: max_params 3 is out of reach" in run(f"{PRUNE} --max-params 3").err


def test_curves_compares_the_three_criteria(run, model, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    assert run(f"{PRUNE} --curves c.gif").refused(".svg, .png, .pdf")
    assert run(f"{PRUNE} --curves c.svg").status == 0
    picture = Path("c.svg").read_text()
    assert all(text in picture for text in ("OBD: ", "magnitude: ", "random: ", "weights left"))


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
