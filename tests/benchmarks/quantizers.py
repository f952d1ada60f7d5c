"""Each runtime's own int8 quantizer, at its best. Results are kept in `int8/` beside the model.

OpenVINO's is NNCF. Install both with --no-deps, which leaves out their telemetry.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np


def quantized(runtime, path, batches):
    """The file of `runtime`'s int8 model. If there is none, it calibrates on `batches`."""
    suffix, quantize = _QUANTIZERS[runtime]
    out = Path(path).parent / "int8" / f"{Path(path).stem}.{suffix}"
    if not out.exists():
        out.parent.mkdir(exist_ok=True)
        quantize(Path(path), batches, out)
    return out


def _graphnet(path, batches, out):
    import graphnet as gn

    model = gn.from_onnx(path)
    names = [name for name in batches[0] if name in model.spec.inputs]
    if "input_ids" in names:  # It takes rows of any lengths, so it needs no padding.
        masks = [mask for x in batches for mask in x["attention_mask"]]
        rows = {name: [row for x in batches for row in x[name]] for name in names}
        x = {name: [r[m > 0] for r, m in zip(rows[name], masks, strict=True)] for name in names}
    else:
        x = {name: np.concatenate([each[name] for each in batches]) for name in names}
    model.apply("quantize", x).save(out, optimizer=False)


def _export(path, batches, out):
    import graphnet as gn

    gn.load(quantized("graphnet", path, batches)).to_onnx(out)


def _onnxruntime(path, batches, out):
    """As its manual advises: dynamic ranges for transformers, and static ones for convolutions."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(batches)

        def get_next(self):
            return next(self.remaining, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        if _is_transformer(path):
            optimize_model(str(path), "bert", opt_level=0).save_model_to_file(str(prepared))
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            operators = ["MatMul", "Gemm", "Attention", "Gather", "EmbedLayerNormalization"]
            quantization.quantize_dynamic(
                prepared, out, operators, per_channel=True, extra_options=options
            )
        else:
            quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                prepared, out, Reader(), per_channel=True, activation_type=unsigned
            )


def _openvino(path, batches, out):
    import nncf
    import openvino

    from graphnet.codegen.llvm.target import host_target

    nncf.disable_logging()
    # The fix leaves weights 7 bits. Without VNNI, OpenVINO's sums saturate unless it is on.
    has_vnni = any(map(host_target().has, ("avx512vnni", "avxvnni")))
    fix = nncf.OverflowFix.DISABLE if has_vnni else nncf.OverflowFix.ENABLE
    kind = nncf.ModelType.TRANSFORMER if _is_transformer(path) else None
    model = nncf.quantize(
        openvino.Core().read_model(path),
        nncf.Dataset(batches),
        model_type=kind,
        subset_size=len(batches),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
    )
    openvino.save_model(model, out, compress_to_fp16=False)


def _is_transformer(path):
    import onnx

    nodes = onnx.load(path, load_external_data=False).graph.node
    return any(node.op_type in ("Softmax", "Attention") for node in nodes)


_QUANTIZERS = {
    "graphnet": ("safetensors", _graphnet),
    "export": ("qdq.onnx", _export),
    "ONNX Runtime": ("onnx", _onnxruntime),
    "OpenVINO": ("xml", _openvino),
}
