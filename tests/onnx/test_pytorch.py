"""Networks as PyTorch exports them."""

import warnings

import numpy as np
import pytest

import graphnet as gn
from tests.onnx.support import assert_same, noise, operators

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def residual(x, stem, norm, a, b, late, head):
    x = F.max_pool2d(norm(stem(x)).relu(), 3, 2, ceil_mode=True)
    x = (x + b(F.silu(a(x)))).relu()
    return head(late(x.view(x.size(0), -1)))


def mobile(x, stem, depthwise, squeeze, excite, head):
    x = F.relu6(depthwise(F.hardswish(stem(x))))
    x = x * F.hardsigmoid(excite(squeeze(F.adaptive_avg_pool2d(x, 1)).relu()))
    return head(torch.cat([x, F.avg_pool2d(x, 3, 1, 1)], 1).mean((2, 3)))


def attention(x, project, norm, head):
    q, k, v = (part.reshape(-1, 6, 2, 2).transpose(1, 2) for part in project(x).split(4, -1))
    mixed = ((q @ k.transpose(2, 3) / 2).softmax(-1) @ v).transpose(1, 2).flatten(2)
    return head(F.gelu(norm(x + mixed))[:, 0])


def conv(inputs, filters, kernel=3, **options):
    return nn.Conv2d(inputs, filters, kernel, padding=kernel // 2, **options)


def nets():
    torch.manual_seed(0)
    norms = nn.BatchNorm2d(8), nn.BatchNorm1d(8 * 4 * 3)
    for norm in norms:
        nn.init.normal_(norm.running_mean)
    layers = conv(3, 8), norms[0], conv(8, 8), conv(8, 8), norms[1], nn.Linear(96, 3)
    thin = conv(3, 8), conv(8, 8, groups=8), conv(8, 4, 1), conv(4, 8, 1), nn.Linear(16, 3)
    series = nn.Conv1d(2, 6, 3, dilation=2), nn.PReLU(6), nn.Flatten(), nn.Linear(30, 3)
    return {
        "residual": (Net(residual, *layers), (3, 8, 6)),
        "mobile": (Net(mobile, *thin), (3, 5, 5)),
        "series": (nn.Sequential(*series, nn.LogSoftmax(1)), (2, 9)),
        "attention": (Net(attention, nn.Linear(4, 12), nn.LayerNorm(4), nn.Linear(4, 3)), (6, 4)),
    }


def exported(name, file, opset=17, is_dynamic=True):
    net, shape = nets()[name]
    x = noise(24, *shape)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}} if is_dynamic else None}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = (torch.tensor(x[:2]),)
        torch.onnx.export(net.eval(), example, file, opset_version=opset, dynamo=False, **names)
        return x, net(torch.tensor(x)).numpy()


@pytest.mark.parametrize(("opset", "is_dynamic"), [(10, False), (13, True), (20, True)])
@pytest.mark.parametrize("name", ["residual", "mobile", "series", "attention"])
def test_predictions_are_pytorchs(name, opset, is_dynamic, file):
    x, expected = exported(name, file, opset, is_dynamic)

    np.testing.assert_allclose(gn.from_onnx(file, jit=False).predict(x), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["residual", "mobile", "series"])
def test_nothing_blocks_pruning_and_the_export_has_no_transpose(name, file):
    x, expected = exported(name, file)
    model = gn.from_onnx(file, jit=False)

    small = model.apply("obd", x, expected.argmax(1), level="unit", retrain_epochs=0)
    small.fit(x, expected.argmax(1), epochs=1)
    small.to_onnx(file)

    assert "blocked" not in small.report.summary
    assert small.costs.parameters < 0.7 * model.costs.parameters
    assert "Transpose" not in operators(file)
    assert_same(small, file, x)
