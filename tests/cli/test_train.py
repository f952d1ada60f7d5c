from pathlib import Path

import numpy as np
import pytest

import graphnet as gn
from tests.cli.conftest import SPEC, write_spec
from tests.data.helpers import write_idx

OBD = [{"pass": "obd", "remove": 0.5, "rounds": 1, "retrain_epochs": 1}]


def test_train_reports_on_a_held_out_tenth(run):
    result = run("train net.json pets.csv --epochs 3 --json").json
    assert result["rows"] == {"train": 90, "validation": 10}
    assert result["metrics"]["accuracy"] == 1
    assert result["metrics"]["loss"] == pytest.approx(result["history"]["val_loss"][2])
    assert gn.load(result["file"]).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("validation", "rows"),
    [("0.25", "25 held-out"), ("0", "100 training"), ("two.csv", "2 held-out")],
)
def test_validation_is_a_share_or_a_file(run, validation, rows):
    Path("two.csv").write_text("pet,b,a\ndog,3,3\ndog,2,2\n")
    assert run(f"train net.json pets.csv --validation {validation}").out.startswith(f"on {rows}")


def test_flags_name_the_target_and_what_to_ignore(run):
    write_spec(data=None)
    assert run("train net.json pets.csv").refused("--target")
    assert run("train net.json pets.csv --target pet --ignore di").refused("no column 'di'")
    assert run("train net.json pets.csv --target pet --ignore id").status == 0


def test_a_pending_obd_pass_keeps_the_unpruned_model(run):
    write_spec(passes=OBD)
    result = run("train net.json pets.csv --out a.safetensors --json").json
    assert (result["unpruned"]["parameters"], result["parameters"]) == (52, 32)
    assert np.count_nonzero(gn.load("a.unpruned.safetensors").weights["hidden.weight"]) == 20
    assert run("train net.json pets.csv --out a.unpruned.safetensors").refused("--force")
    Path("a.safetensors").unlink()
    assert run("train net.json pets.csv --out a.safetensors").refused(
        "a.unpruned.safetensors exists"
    )

    again = run("prune a.unpruned.safetensors pets.csv --retrain-epochs 0 --json").json
    assert again["file"] == "a.pruned.safetensors"
    assert gn.load(again["file"]).spec.passes == ()


def test_a_pass_ends_with_what_it_gained(run):
    wide = SPEC["nodes"][0] | {"units": 2000}
    write_spec(nodes=[wide, SPEC["nodes"][1]], passes=[OBD[0] | {"level": "unit", "remove": 0.9}])
    header, before, after, _, _, gain = run("train net.json pets.csv --epochs 1").out.splitlines()
    assert header.split()[-4:] == ["parameters", "size", "latency", "file"]
    assert before.split()[-2] == after.split()[-2] == "ms"
    old, new = (gn.load(f"net{tag}.safetensors").costs.bytes for tag in (".unpruned", ""))
    assert f" {old / 1000:.1f} kB" in before and f" {new / 1000:.1f} kB" in after
    assert gain.startswith(f"The pruned model is {old / new:.1f}× smaller and ")


def test_the_table_repeats_the_latency_of_the_report(run, model):
    result = run("prune m.safetensors pets.csv --retrain-epochs 0 --json").json
    before, after = result["report"]["summary"]["costs"]
    assert result["unpruned"]["latency_ms"] == before["latency_ms"]
    assert result["latency_ms"] == after["latency_ms"]
    assert result["bytes"] == Path(result["file"]).stat().st_size


def test_a_file_is_replaced_only_by_force(run):
    Path("net.safetensors").write_text("precious")
    assert run("train net.json pets.csv --json").json["file"] == "net-2.safetensors"
    assert run("train net.json pets.csv --out net.safetensors").refused("--force")
    assert Path("net.safetensors").read_text() == "precious"
    assert run("train net.json pets.csv --out net.safetensors --force").status == 0
    assert gn.load("net.safetensors").classes == ["cat", "dog"]


@pytest.mark.posix
@pytest.mark.parametrize("out", ["net.json", "pets.csv", "link.csv"])
def test_an_input_is_never_overwritten(run, out):
    Path("link.csv").symlink_to("pets.csv")
    assert run(f"train net.json pets.csv --out {out} --force").refused("is an input")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out no/such/m.safetensors", "cannot write"),
        ("--out .", "cannot write"),
        ("--validation 10", "a share from 0"),
        ("--backend abacus", "unknown backend"),
    ],
)
def test_a_bad_flag_is_found_before_the_data_is_read(run, flags, cause):
    assert run(f"train net.json absent.csv {flags}").refused(cause)


def test_a_bad_spec_is_found_before_the_data_is_read(run):
    assert run("train net.json").refused("there is no data")
    write_spec(loss=None)
    assert run("train net.json absent.csv").refused("no loss")


def test_a_model_is_fine_tuned_on_its_saved_split(run, model):
    result = run("train m.safetensors pets.csv --epochs 2 --json")
    assert result.json["rows"] == {"train": 80, "validation": 20}
    assert len(result.json["history"]["loss"]) == 2
    assert result.json["history"]["loss"][0] < 0.05
    assert "warning" not in result.err
    assert run("train m.safetensors pets.csv --ignore a").refused("cannot ignore 'a'")


def test_prune_takes_the_options_of_obd(run, model):
    line = "prune m.safetensors pets.csv --remove 0.5 --nodes hidden --criterion magnitude"
    result = run(f"{line} --rounds 1 --retrain-epochs 0 --json").json
    assert result["rows"]["validation"] == 20
    before, after = model.weights["hidden.weight"], gn.load(result["file"]).weights["hidden.weight"]
    np.testing.assert_array_equal(after, before * (abs(before) > np.median(abs(before))))
    assert run("prune m.safetensors absent.csv --remove 2").refused("remove")


def test_prune_warns_before_it_judges_on_trained_rows(run, model):
    result = run("prune m.safetensors pets.csv --validation 0.5 --retrain-epochs 0")
    assert "warning: the model was not trained with this split" in result.err


def test_only_evaluate_and_predict_read_the_test_files(run):
    def write(part, rows):
        write_idx(
            Path(f"idx/{part}-images-idx3-ubyte.gz"),
            np.tile([[[9, 0]], [[0, 9]]], (rows // 2, 1, 1)),
        )
        write_idx(Path(f"idx/{part}-labels-idx1-ubyte.gz"), [0, 1] * (rows // 2))

    write("train", 40)
    assert run("train net.json idx --json").json["rows"] == {"train": 36, "validation": 4}
    write("t10k", 6)
    result = run("evaluate net.safetensors idx --json").json
    assert (result["rows"], result["accuracy"]) == (6, 1)
    assert [row["logits"] for row in run("predict net.safetensors idx --json").json] == [0, 1] * 3


def test_a_model_that_is_only_folded_is_not_called_pruned(run):
    write_spec(passes=[{"pass": "batch_norm"}, {"pass": "fold_batch_norm"}])
    _, before, after, *_ = map(str.split, run("train net.json pets.csv").out.splitlines())
    assert (before[0], before[-1]) == ("unedited", "net.unedited.safetensors")
    assert (after[0], after[-1]) == ("edited", "net.safetensors")


def test_the_result_stands_beside_the_baseline(run):
    header, trained, baseline = run("train net.json pets.csv").out.splitlines()
    assert header.split()[4:8] == ["loss", "accuracy", "auc", "f1"]
    assert trained.split()[2:5] == ["100.00%", "1", "1"]
    assert baseline.split()[:7] == ["always", "the", "commonest", "class", "-", "50.00%", "0.5"]


def test_the_latest_rows_are_held_out_by_train_and_again_by_prune(run):
    """The last tenth by id holds only dogs, so no AUC can be had."""
    for line in "train net.json pets.csv --time id", "prune net.safetensors pets.csv --rounds 1":
        result = run(f"{line} --json")
        assert result.json["rows"]["validation"] == 10 and "auc" not in result.json["metrics"]
        assert "the latest rows, by 'id'" in result.err and "this split" not in result.err


def test_holding_out_by_another_column_than_training_did_is_warned_of(run, model):
    result = run("prune m.safetensors pets.csv --group pet --retrain-epochs 0 --json")
    assert result.json["rows"]["validation"] == 50 and "not trained with this split" in result.err


@pytest.mark.parametrize("labels", [("cat", "dog"), ("0", "1")])
def test_positive_names_the_class_that_f1_is_about(run, labels):
    rare, common = labels
    Path("rare.csv").write_text("id,a,b,pet\n" + f"x,1,2,{rare}\n" + f"x,2,1,{common}\n" * 3)
    line = "train net.json rare.csv --json"
    assert run(f"{line} --positive {rare}").json["baseline"]["f1"] == 0
    assert run(line).json["baseline"]["f1"] == pytest.approx(6 / 7)
    assert f"about the commoner class, '{common}'" in run("train net.json rare.csv").err


def test_a_column_of_row_weights_serves_train_and_prune(run):
    header, *lines = Path("pets.csv").read_text().splitlines()
    misleading = [line.replace("cat", "dog") + ",0" for line in lines * 3]
    Path("w.csv").write_text("\n".join([f"{header},w", *(f"{x},1" for x in lines), *misleading]))
    assert run("train net.json w.csv --row-weights w").status == 0
    assert "row weights" in run("prune net.safetensors w.csv").err
    pruned = gn.load(run("prune net.safetensors w.csv --row-weights w --json").json["file"])
    assert pruned.evaluate("pets.csv")["accuracy"] == 1
