import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphnet as gn
from graphnet.codegen.llvm.target import host_target
from graphnet.native.signature import Status
from tests.native import models
from tests.native.models import OUT, chain, normal, tokens
from tests.native.running import SHARED, Library, assert_close, need, run


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("libraries"), {}

    def exported(make):
        if make not in made:
            case = make()
            made[make] = case, Library(case.model, folder / make.__name__, **case.options)
        return made[make]

    exported.folder = folder
    return exported


def answers(library, case, call, fill=0xFF):
    outputs = [np.empty(y.shape, np.float32) for y in case.expected(call)]
    assert library.call(call.arrays, outputs, call.sizes, fill) == Status.OK
    return outputs


@pytest.mark.parametrize("make", models.MAIN + models.OTHERS)
def test_it_answers_as_predict_does_whatever_the_workspace_held(make, exported):
    case, library = exported(make)
    for call in case.calls:
        for fill in 0xFF, 0x7E:  # NaN and -1, and huge numbers
            assert_close(answers(library, case, call, fill), case.expected(call))


def test_a_pruned_model_holds_no_dense_weights(exported):
    case, _ = exported(models.pruned_lenet)
    size = (exported.folder / f"pruned_lenet{SHARED}").stat().st_size
    assert size < sum(x.nbytes for x in case.model.weights.values()) / 2


@pytest.mark.skipif(not host_target().gains_by_bfloat16, reason="this processor lacks bfloat16")
def test_bfloat16_is_kept_where_the_target_has_it(tmp_path):
    nodes, x = [{"op": "dense", "units": 41, "activation": "tanh"}] * 2, normal(19, 37)
    model, exact = (chain([37], *nodes, precision=each) for each in ("bfloat16", "float32"))
    assert abs(model.predict(x) - exact.predict(x)).max() > 1e-3
    for name, target, twin in ("host", None, model), ("older", "x86-64-v3", exact):
        library, case = Library(model, tmp_path / name, target=target), models.Case(twin, [])
        for call in models.Call([x]), models.Call([x[:1]]):
            assert_close(answers(library, case, call), case.expected(call))


def test_int8_attention_has_the_precision_that_it_has_in_predict(tmp_path):
    """Some processors multiply heads as wide as these in bfloat16."""
    x = normal(3, 9, 64)
    model = chain([9, 64], {"op": "attention", "heads": 2}).apply("quantize", x)
    case, call = models.Case(model, []), models.Call([x])
    assert_close(answers(Library(model, tmp_path / "wide"), case, call), case.expected(call))


def test_calls_run_at_once(exported):
    case, library = exported(models.pruned_lenet)
    calls = case.calls * 10
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda call: answers(library, case, call), calls))
    for outputs, call in zip(found, calls, strict=True):
        assert_close(outputs, case.expected(call))


def test_bad_calls_get_their_codes(exported):
    _, library = exported(models.int8_transformer)
    out = [np.empty((2, 5), np.float32)]
    for bad in 50, -1, 2**32 + 1:
        assert library.call([np.array([[1, 2], [3, bad]])], out, [2]) == Status.BAD_INDEX
    for time in 0, -1, 41, 2**62:
        assert library.workspace_bytes(2, time) == 0
        assert library.call([tokens(2, 2)], out, [time]) == Status.BAD_SIZE
    for rows, status in (-1, Status.BAD_SIZE), (0, Status.OK), (1, Status.NULL_POINTER):
        assert library.predict(None, None, *map(ctypes.c_int64, (rows, 3)), None) == status


def test_a_size_that_a_node_cannot_take_is_refused(exported):
    _, library = exported(models.recurrent)
    assert library.call([normal(1, 2, 3)], [normal(1, 2, 5)], [2]) == Status.BAD_SIZE


def test_a_value_that_predict_refuses_is_refused(exported):
    case, library = exported(models.table)
    _, *others = case.calls[0].arrays
    assert library.call([np.array([np.inf]), *others], [normal(1, 1)]) == Status.BAD_VALUE
    case, library = exported(models.several_inputs_and_outputs)
    arrays = [case.calls[0].arrays[0], np.array([[1, 2, 0]])]
    assert library.call(arrays, [normal(1, 2), normal(1, 2, 4)]) == Status.BAD_VALUE


def test_an_output_may_be_one_number_for_each_position(tmp_path):
    model, x = chain(["time"], {"op": "tanh"}), normal(2, 5)
    library, out = Library(model, tmp_path / "each", max_sizes={"time": 9}), np.empty_like(x)
    assert library.call([x], [out], [5]) == Status.OK
    assert_close([out], [np.tanh(x)])
    assert (model.predict_label(x) == (x > 0)).all()


def test_a_computed_index_is_checked(tmp_path):
    model = chain([2], {"op": "abs"}, {"op": "embedding", "vocabulary": 4, "units": 3})
    library, out = Library(model, tmp_path / "computed"), [normal(1, 2, 3)]
    assert library.call([np.array([[1, -3]], np.float32)], out) == Status.OK
    assert library.call([np.array([[1, -1e9]], np.float32)], out) == Status.BAD_INDEX


def test_a_workspace_serves_every_smaller_call(exported):
    _, library = exported(models.int8_transformer)
    sizes = [[library.workspace_bytes(rows, t) for t in (1, 33, 40)] for rows in (1, 2, 5000)]
    assert (np.diff(sizes, axis=0) >= 0).all() and (np.diff(sizes, axis=1) >= 0).all()


def test_names_reach_the_header_only_as_identifiers_and_strings(tmp_path):
    need("cc", "c++")
    names = ["int", "a b", "a-b", "*/ x", "größe", "名前", 'q"??/\\']
    labels = ['"; exit(1); //', "é\n1"]
    data = {name: normal(40, n + 1)[:, 0] for n, name in enumerate(names)} | {"y": labels * 20}
    model = gn.compile(gn.template("mlp"), data=data, target="y")
    model.to_library(tmp_path / "2nd model-é.o")
    (tmp_path / "2nd model-é.h").rename(tmp_path / "model.h")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nint main(void) {\n'
        'FILE *out = fopen("names", "wb");\n'
        'for (int n = 0; n < 7; n++) fprintf(out, "%s|", model_2nd_model_e_columns[n]);\n'
        'for (int n = 0; n < 2; n++) fprintf(out, "%s|", model_2nd_model_e_classes[n]);\n'
        "return fclose(out); }\n"
    )
    strict = "-Wall", "-Wextra", "-pedantic", "-Werror"
    run("c++", "-x", "c++", "-fsyntax-only", *strict, "main.c", folder=tmp_path)
    run("cc", "-std=c99", *strict, "main.c", "-o", "main.exe", folder=tmp_path)
    run(tmp_path / "main.exe", folder=tmp_path)
    shown = (tmp_path / "names").read_bytes().decode().split("|")[:-1]
    assert shown == [*names, *model.classes]


def test_the_header_says_what_the_arrays_hold(tmp_path):
    inputs = {"x": {"shape": [3, 5, 5], "divide": 255}}
    nodes = [{"name": "flat", "op": "flatten"}, {"name": "y", **OUT}]
    model = gn.compile({"inputs": inputs, "nodes": nodes, "loss": {"op": "cross_entropy"}})
    model.to_library(tmp_path / "net.o")
    header = (tmp_path / "net.h").read_text()
    assert "[rows][3][5][5]: RGB, channels first; image files give 0 to 255; the library" in header
    assert "float *out_y, /* [rows][5]: logits */" in header


def test_an_array_op_is_refused_by_its_node(tmp_path):
    class Doubling(gn.ArrayOp):
        def compute(self, xp, x):
            return 2 * x

    gn.register("doubling")(Doubling)
    with pytest.raises(gn.ModelFileError, match="node 'n1' is an ArrayOp"):
        chain([3], OUT, {"op": "doubling"}).to_library(tmp_path / "model.o")
    assert not list(tmp_path.iterdir())


def test_without_a_linker_an_object_is_offered(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler -O2")
    with pytest.raises(gn.ModelFileError, match=r"'no-such-compiler' was not found.*model\.o"):
        chain([3], OUT).to_library(tmp_path / f"model{SHARED}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.a", {}, "must end in .o, .so"),
        ("m.o", {"target": "x86-64-linx"}, "Did you mean 'linux'"),
        ("m.o", {"target": "arm64+avx512vnni"}, "no option 'avx512vnni'"),
        ("m.so", {"target": "windows"}, "end the name in .o or .dll"),
        ("m.wasm", {"target": "arm64"}, "no arm64 library for wasm"),
        ("m.o", {"sizes": {"tim": 3}}, "Did you mean 'time'"),
        ("m.o", {"max_sizes": {"time": 0}}, "time must be from 1"),
    ],
)
def test_mistakes(name, options, message, tmp_path):
    with pytest.raises(gn.ModelFileError, match=message):
        chain(["time", 3], OUT).to_library(tmp_path / name, **options)
