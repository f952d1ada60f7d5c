"""ONNX Runtime, on the graph that suits it best: fixed shapes, channels first, norms folded."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def folded(nodes, weights):
    """Each layer's weight and bias, with the batch norm that follows it folded in."""
    layers = {}
    for node in nodes:
        own = {
            key.split(".")[1]: weights[key] for key in weights if key.split(".")[0] == node["name"]
        }
        if "weight" in own:
            weight = own["weight"]
            layers[node["name"]] = weight, own.get("bias", np.zeros(weight.shape[-1], weight.dtype))
        if node["op"] == "batch_norm":
            [source] = node["inputs"]
            (weight, bias), scale = (
                layers[source],
                own["gamma"] / np.sqrt(own["running_var"] + 1e-5),
            )
            layers[source] = weight * scale, (bias - own["running_mean"]) * scale + own["beta"]
    return layers


def channels_first(nodes, layers):
    """Reorders the kernels, and the rows of the dense layer that reads a flattened image."""
    channels = 1
    for name in (node["name"] for node in nodes if node["name"] in layers):
        weight, bias = layers[name]
        if weight.ndim == 4:
            weight, channels = weight.transpose(3, 2, 0, 1), len(bias)
        else:
            weight = weight.reshape(-1, channels, len(bias)).swapaxes(0, 1).reshape(weight.shape)
            channels = 1
        yield numpy_helper.from_array(weight, f"{name}.weight")
        yield numpy_helper.from_array(bias, f"{name}.bias")


def onnx_node(node):
    name, inputs = node["name"], node["inputs"]
    with_arrays = [*inputs, f"{name}.weight", f"{name}.bias"]
    match node["op"]:
        case "dense":
            return helper.make_node("Gemm", with_arrays, [name])
        case "conv2d":
            padding = node["kernel"] // 2 if node["padding"] == "same" else 0
            return helper.make_node("Conv", with_arrays, [name], pads=[padding] * 4)
        case "max_pool":
            size = [node["size"]] * 2
            return helper.make_node("MaxPool", inputs, [name], kernel_shape=size, strides=size)
        case "batch_norm" | "dropout":
            return helper.make_node("Identity", inputs, [name])
        case op:
            return helper.make_node(op.capitalize(), inputs, [name])


def onnx_model(workload, weights):
    nodes, (*image, channels) = workload.spec["nodes"], workload.spec["inputs"]["x"]["shape"]
    graph = helper.make_graph(
        [onnx_node(node) for node in nodes],
        workload.name,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [workload.rows, channels, *image])],
        [helper.make_tensor_value_info(nodes[-1]["name"], TensorProto.FLOAT, None)],
        list(channels_first(nodes, folded(nodes, weights))),
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])


class AllThreads:
    threads = 0  # its word for one on each core

    def __init__(self, workload, weights):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        model = onnx_model(workload, weights).SerializeToString()
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def epoch(self, x, y):
        feeds = [{"x": batch} for batch in np.ascontiguousarray(np.moveaxis(x, -1, 2))]
        outputs = [output.name for output in self.session.get_outputs()]
        return lambda: [self.session.run(outputs, feed)[0] for feed in feeds]


class OneThread(AllThreads):
    threads = 1
