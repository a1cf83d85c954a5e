"""An encoder as one ONNX graph, from raw values to predictions."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import pandas as pd
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import listing, require
from lightning_rbm.inference.intervals import ESTIMATES
from lightning_rbm.io.values import EXACT_BELOW, as_number
from lightning_rbm.readouts.decision import DecisionRule
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.text import Text

_FLAG_WORDS = ("yes", "no", "y", "n", "true", "false", "1", "0", "1.0", "0.0")


def to_onnx(encoder: Encoder) -> onnx.ModelProto:
    """Export a trained `encoder` with its preprocessing.

    The graph's inputs are `numbers` (float64) and `categories` (text), if the model has such
    columns. A missing value is NaN or empty text. The outputs are `codes` (the embeddings) and, for
    clusters or classes, `probabilities` and `prediction`. A regression outputs `codes`,
    `prediction`, and the 90% interval's `lower` and `upper`. The metadata lists the classes, and
    each input's columns in order. Parsing is not exported: pass amounts and bounds as plain
    numbers, each ticked option as 0 or 1, and a custom column type as its features. A model with
    dates or free text is refused.
    """
    schema = encoder.schema
    parsed = [k.name for view in schema.views for k in view.custom if isinstance(k, Date | Text)]
    require(
        not parsed,
        f"ONNX cannot parse dates or free text, which the model reads in {listing(parsed)}. Use "
        "the registered model, or fit one without those columns.",
    )
    outputs = ["codes", *ESTIMATES * encoder.predicts_numbers]
    outputs += ["probabilities", "chosen"] * (encoder.readout is not None)
    with _quiet_exporter(), torch.no_grad():
        program = torch.onnx.export(
            _Outputs(encoder).eval(),
            (torch.zeros(3, len(schema.features), dtype=torch.float64),),
            input_names=["features"],
            output_names=outputs,
            dynamic_shapes=({0: "rows"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with local paths.

    metadata = _add_inputs(model.graph, schema)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    if encoder.readout is not None:
        _add_prediction(model.graph, encoder.classes)
        metadata["classes"] = list(encoder.readout.classes)
        if encoder.names:
            metadata["names"] = encoder.names
        if encoder.threshold is not None:
            metadata |= {"threshold": encoder.threshold, "positive_class": encoder.positive_class}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    onnx.checker.check_model(model)
    return model


class _Outputs(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, schema = encoder, encoder.schema
        # Only numbers and amounts can hold a missing-value code. A category's feature is an index.
        codes = [
            schema.missing_values.get(name, [])
            if isinstance(schema.types.get(name), Amount | None)
            else []
            for name in schema.feature_columns
        ]
        self.missing_values = torch.tensor(pd.DataFrame(codes).map(as_number).to_numpy(float)).T

    def forward(self, features: Tensor) -> list[Tensor]:
        for codes in self.missing_values:
            features = features.where(features != codes, torch.nan)
        activations = self.encoder.read(features)
        # A graph cannot refuse a row that has no view, so it returns NaN for it.
        known = activations.present.any(0)[:, None]
        outputs = [activations.codes.where(known, torch.nan)]
        if self.encoder.readout is not None:
            probabilities = self.encoder.probabilities(activations).where(known, torch.nan)
            outputs += [probabilities, _choose(self.encoder.readout.decision_rule, probabilities)]
        elif self.encoder.predicts_numbers:
            outputs += self.encoder.estimates(activations).where(known, torch.nan).unbind(1)
        return outputs


def _choose(rule: DecisionRule, probabilities: Tensor) -> Tensor:
    """`DecisionRule.choose` in torch."""
    if rule.threshold is None or rule.positive is None:
        return probabilities.argmax(1)
    chance = probabilities[:, rule.positive].double()
    is_positive = chance >= chance.new_tensor(rule.threshold)
    return torch.where(is_positive, rule.positive, 1 - rule.positive)


def _add_inputs(graph: onnx.GraphProto, schema: Schema) -> dict[str, Any]:
    """Look up the categories and gather the tensor that the exported part starts from."""
    by_name = {n: kind for n, kind in schema.types.items() if isinstance(kind, Category | Ordered)}
    numbers = [name for name in schema.features if name not in by_name]
    categories = [name for name in schema.features if name in by_name]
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
    order = pd.Index(numbers + categories).get_indexer(schema.encoded_features).astype(np.int64)
    graph.initializer.append(numpy_helper.from_array(order, "feature_order"))
    nodes += [
        helper.make_node("Concat", parts, ["given_features"], axis=1),
        helper.make_node("Gather", ["given_features", "feature_order"], ["features"], axis=1),
        *graph.node,
    ]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    inputs = {"numbers": numbers, "categories": categories}
    for name, kind in (("numbers", TensorProto.DOUBLE), ("categories", TensorProto.STRING)):
        if width := len(inputs[name]):
            graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
    return inputs


def _spellings(column: Category | Ordered) -> dict[str, int]:
    """ONNX compares text exactly, so the usual spellings of each category are listed."""
    words = (form for word in _FLAG_WORDS for form in (word, word.title(), word.upper()))
    flags: dict[str, Any] = {word: column.position(word) for word in words}
    spellings = {word: int(found) for word, found in flags.items() if pd.notna(found)}
    exact: dict[str, Any] = {word: column.position(word) for word in column.categories}
    for word, position in exact.items():
        forms = [word.lower(), word.upper(), word.title(), word.capitalize(), word]
        if abs(number := as_number(word)) < EXACT_BELOW:
            forms += [repr(number), f"{number:.15g}"]
        spellings |= dict.fromkeys(forms, position)
    return spellings | exact


def _add_prediction(graph: onnx.GraphProto, classes: np.ndarray) -> None:
    """Replace the last output, which is a position, by its class. torch has no tensors of text."""
    graph.initializer.append(names := numpy_helper.from_array(classes, "classes"))
    del graph.output[-1]
    graph.node.append(helper.make_node("Gather", ["classes", "chosen"], ["prediction"]))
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
