"""An encoder as one ONNX graph, from raw cells to predictions."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.schema.cells import as_number
from lightning_rbm.schema.schema import CategoryColumn, Schema


def to_onnx(encoder: Encoder) -> onnx.ModelProto:
    """The inputs are `numbers` (float64) and `categories` (text), where the model has such columns.

    The metadata lists their columns, in order, and the classes. A gap is NaN or empty text. The
    outputs are `codes` and, if there is a read-out, `probabilities` and `prediction`.
    """
    schema = encoder.schema
    outputs = ["codes", "probabilities"][: 1 + (encoder.readout is not None)]
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            _Outputs(encoder).eval(),
            (torch.zeros(3, len(schema.columns), dtype=torch.float64),),
            input_names=["cells"],
            output_names=outputs,
            dynamic_shapes=({0: "rows"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.

    metadata = _add_inputs(model.graph, schema)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    if encoder.readout is not None:
        _add_prediction(model.graph, encoder.classes)
        metadata["classes"] = list(encoder.readout.classes)
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    onnx.checker.check_model(model)
    return model


class _Outputs(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, cells: Tensor) -> list[Tensor]:
        activity = self.encoder.activity(*self.encoder.scale(cells))
        outputs = [activity.codes]
        if self.encoder.readout is not None:
            outputs.append(self.encoder.probabilities(activity))
        # A graph cannot refuse a row that has no view, so it gives that row no numbers.
        return [output.where(activity.present.any(0)[:, None], torch.nan) for output in outputs]


def _add_inputs(graph: onnx.GraphProto, schema: Schema) -> dict[str, list]:
    """Look up the categories and gather the `cells` that the exported part starts from."""
    by_name = {column.name: column for view in schema.views for column in view.categories}
    numbers = [name for name in schema.columns if name not in by_name]
    categories = [name for name in schema.columns if name in by_name]
    nodes, parts = [], ["numbers"] * bool(numbers)
    for index, name in enumerate(categories):
        spellings, part = _spellings(by_name[name]), f"category_{index}"
        graph.initializer.append(numpy_helper.from_array(np.array([index]), f"{part}_index"))
        nodes += [
            helper.make_node("Gather", ["categories", f"{part}_index"], [f"{part}_text"], axis=1),
            helper.make_node(
                "LabelEncoder",
                [f"{part}_text"],
                [f"{part}_position"],
                domain="ai.onnx.ml",
                keys_strings=list(spellings),
                values_floats=list(map(float, spellings.values())),
                default_float=np.nan,
            ),
            helper.make_node("Cast", [f"{part}_position"], [part], to=TensorProto.DOUBLE),
        ]
        parts.append(part)
    position = {name: index for index, name in enumerate(numbers + categories)}
    order = np.array([position[name] for view in schema.views for name in view.columns])
    graph.initializer.append(numpy_helper.from_array(order, "cell_order"))
    nodes += [
        helper.make_node("Concat", parts, ["given_cells"], axis=1),
        helper.make_node("Gather", ["given_cells", "cell_order"], ["cells"], axis=1),
        *graph.node,
    ]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    inputs = {
        "numbers": (numbers, TensorProto.DOUBLE),
        "categories": (categories, TensorProto.STRING),
    }
    for name, (columns, kind) in inputs.items():
        if columns:
            graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", len(columns)]))
    return {"numbers": numbers, "categories": categories}


def _spellings(column: CategoryColumn) -> dict[str, int]:
    """ONNX compares text exactly, so the usual spellings of each category are listed."""
    spellings: dict[str, int] = {}
    for position, word in enumerate(column.categories):
        forms = [word.lower(), word.upper(), word.title(), word.capitalize(), word]
        if np.isfinite(number := as_number(word)):
            forms += [repr(number), f"{number:.15g}"]
        spellings |= dict.fromkeys(forms, position)
    return spellings


def _add_prediction(graph: onnx.GraphProto, classes: np.ndarray) -> None:
    names = numpy_helper.from_array(classes, "classes")
    graph.initializer.append(names)
    graph.node.append(
        helper.make_node("ArgMax", ["probabilities"], ["likeliest"], axis=1, keepdims=0)
    )
    graph.node.append(helper.make_node("Gather", ["classes", "likeliest"], ["prediction"]))
    graph.output.append(helper.make_tensor_value_info("prediction", names.data_type, ["rows"]))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
