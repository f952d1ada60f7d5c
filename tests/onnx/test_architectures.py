"""Transformers, recurrent nets and a U-Net, as PyTorch's two exporters write them."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import graphnet as gn
from tests.onnx.support import operators, session

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.onnx import architectures  # noqa: E402
from tests.onnx.architectures import IMAGES, TEXT, VOCABULARY, batch, build  # noqa: E402

OLDER = [(name, False) for name in [*TEXT, *IMAGES, "lstm", "gru", "rnn", "unet"]]
# The newer exporter takes seconds for each.
NEWER = [(name, True) for name in ["bert", "gpt2", "llama", "vit", "encoder", "lstm", "unet"]]
COMPILED = {"bert", "llama", "lstm"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def file_of(name, dynamo=False, lengths=(7, 5, 6), is_open=True, opset=None):
        module, inputs = build(name)
        file = tmp_path_factory.mktemp("exported") / f"{name}.onnx"
        return architectures.export(module, batch(inputs, lengths), file, dynamo, is_open, opset)

    return file_of


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(("name", "dynamo"), OLDER + NEWER)
def test_answers_are_onnx_runtimes(name, dynamo, exported, tmp_path):
    original = session(exported(name, dynamo))
    gn.from_onnx(exported(name, dynamo)).save(saved := tmp_path / "m.safetensors")
    model = gn.load(saved, jit=name in COMPILED and not dynamo)
    model.to_onnx(again := tmp_path / "again.onnx")

    for lengths in [5], [9, 4, 6]:
        x = batch(model.spec.inputs, lengths)
        [expected] = original.run(None, x)
        assert_close(model.predict(x), expected)
        assert_close(session(again).run(None, x)[0], expected)
    if "input_ids" in x:
        rows = {key: [row[:n] for row, n in zip(x[key], lengths, strict=True)] for key in x}
        for place, found in enumerate(model.predict(rows)):
            [expected] = original.run(None, {key: rows[key][place][None] for key in x})
            assert_close(found, expected[0])


@pytest.mark.parametrize("dynamo", [False, True])
def test_padding_may_come_first(dynamo, exported):
    """Under a causal mask, the first queries then see no key at all."""
    file = exported("gpt2", dynamo)
    x = {key: ids[:, ::-1].copy() for key, ids in batch(build("gpt2")[1], [6, 3]).items()}

    assert_close(gn.from_onnx(file, jit=False).predict(x), session(file).run(None, x)[0])


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", ["gpt2", "qwen3", "vit"])
def test_a_fixed_batch_and_an_old_opset_give_a_model_for_any_batch(name, rows, exported):
    model = gn.from_onnx(exported(name, False, (7, 5)[:rows], False, 14), jit=False)
    x = batch(model.spec.inputs, [7, 3, 5])

    assert_close(model.predict(x), session(exported(name)).run(None, x)[0])
    assert not {"erf", "tanh", "power"} & {node.op for node in model.spec.nodes}


@pytest.mark.parametrize("dynamo", [False, True])
def test_layers_are_recognised_and_named(dynamo, exported):
    nodes = {node.name: node for node in gn.from_onnx(exported("bert", dynamo)).spec.nodes}

    layer = "model.bert.encoder.layer.1"
    assert nodes[f"{layer}.attention"].op == "attention"
    assert nodes[f"{layer}.attention"].options.keys() == {"heads", "masked"}
    assert nodes[f"{layer}.intermediate.dense"].activation == "gelu"
    assert nodes[f"{layer}.output.LayerNorm"].op == "layer_norm"
    assert nodes["model.bert.embeddings.position_embeddings"].op == "position_embedding"
    assert nodes["y"].inputs == ("model.classifier",)
    assert not {"reshape", "transpose", "matmul"} & {node.op for node in nodes.values()}


def test_an_export_comes_back_as_the_same_layers(exported, file):
    model = gn.from_onnx(exported("distilbert"))
    model.to_onnx(file)

    assert gn.from_onnx(file).weights.keys() == model.weights.keys()
    assert [each.shape for each in session(file).get_inputs()] == [["rows", "time"]] * 2
    assert Counter(operators(file))["Softmax"] == 2


def test_rotary_attention_keeps_its_shared_heads(exported):
    model = gn.from_onnx(exported("llama"))

    node = next(node for node in model.spec.nodes if node.op == "dot_product_attention")
    assert node.options == {"causal": True, "masked": "keep"}
    assert [model.layers.shapes[name][1] for name in node.inputs[:3]] == [4, 2, 2]


@pytest.mark.parametrize(("name", "dynamo"), [("gpt2", False), ("gpt2", True), ("albert", False)])
def test_tied_weights_stay_tied(name, dynamo, exported):
    model, (module, _) = gn.from_onnx(exported(name, dynamo)), build(name)

    used = (weight for key, weight in module.named_parameters() if "pooler" not in key)
    assert model.costs.parameters == sum(weight.numel() for weight in used)


@pytest.mark.parametrize("name", ["bert", "gpt2", "vit"])
def test_a_training_step_is_pytorchs(name, exported):
    module, inputs = build(name)
    x = batch(inputs, [8, 5, 6])
    model = gn.from_onnx(exported(name), dtype="float64", jit=name == "gpt2")
    model = model.copy(optimizer={"name": "sgd", "lr": 0.5})
    tensors = [torch.tensor(each.astype(float) if name == "vit" else each) for each in x.values()]
    logits = module.double()(*tensors)
    y = np.random.default_rng(0).integers(min(logits.shape[-1], VOCABULARY), size=logits.shape[:-1])
    torch.nn.functional.cross_entropy(logits.flatten(0, -2), torch.tensor(y).ravel()).backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()

    model.step(x, y)

    expected = module(*tensors).detach().numpy()
    assert np.abs(expected - logits.detach().numpy()).max() > 0.1
    np.testing.assert_allclose(model.predict(x), expected, rtol=0, atol=1e-9)


def test_a_size_can_be_fixed(exported):
    model = gn.from_onnx(exported("bert", True), sizes={"time": 6}, jit=False)
    x = batch(model.spec.inputs, [6, 4])

    assert model.spec.inputs["input_ids"].shape == (6,)
    assert_close(model.predict(x), session(exported("bert", True)).run(None, x)[0])
    with pytest.raises(gn.SpecError, match=r"no size 'tmie'.*'time'"):
        gn.from_onnx(exported("bert"), sizes={"tmie": 6})


def test_a_length_that_the_exporter_wrote_into_a_shape_is_fixed(exported):
    with pytest.warns(UserWarning, match="only where 'time' is 7"):
        model = gn.from_onnx(exported("encoder"), jit=False)

    x = batch(model.spec.inputs, [7, 2])
    assert_close(model.predict(x), session(exported("encoder")).run(None, x)[0])


@pytest.mark.parametrize("name", ["distilbert", "rnn"])
def test_from_torch_leaves_the_batch_and_the_length_open(name):
    module, inputs = build(name)
    module = getattr(module, "model", module).train()

    model = gn.from_torch(module, batch(inputs, [5]), jit=False)

    assert module.training
    x = batch(inputs, [9, 4, 6])
    expected = module.eval()(**{key: torch.tensor(each) for key, each in x.items()})
    assert_close(model.predict(x), getattr(expected, "logits", expected).detach().numpy())


def test_from_torch_names_what_is_wrong():
    with pytest.raises(gn.ModelFileError, match="fails on the example"):
        gn.from_torch(torch.nn.Linear(3, 2), torch.ones(2, 4))
    with pytest.raises(gn.ModelFileError, match="does not fit"):
        gn.from_torch(torch.nn.Linear(3, 2), {"image": torch.ones(2, 3)})
