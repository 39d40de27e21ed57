"""Puts a recipe together, from statistics or from an old cache."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx_ir as ir

from enginemill.calibration import cache
from enginemill.calibration.activations import tune_activations
from enginemill.calibration.attention import plan_attention
from enginemill.calibration.bodies import reachable_layers
from enginemill.calibration.float_ranges import choose_float_range
from enginemill.calibration.histogram import Histogram
from enginemill.calibration.observations import Observations
from enginemill.calibration.old_cache import cached_ranges
from enginemill.calibration.overflow import plan_half
from enginemill.calibration.ranges import choose_range
from enginemill.calibration.records import HISTOGRAMS, Histograms, TensorHistogram
from enginemill.calibration.rows import RowSampler, RowSource, sample_hash
from enginemill.calibration.statistics import tapped
from enginemill.calibration.weights import quantize_weights
from enginemill.calibration.weights_only import blocked_layers, quantize_blocks
from enginemill.core.errors import InputError, name_list, nearest_names
from enginemill.core.layout import CALIBRATION_CACHE
from enginemill.core.progress import track
from enginemill.core.records import write_record
from enginemill.core.schemes import BASELINE
from enginemill.core.settings.calibration import CalibrationSettings
from enginemill.core.storage import file_sha256
from enginemill.data.samples import Samples
from enginemill.graph.analysis.control_flow import computed_values
from enginemill.graph.analysis.interface import model_signature
from enginemill.graph.editing import name_of
from enginemill.graph.io.files import load_model
from enginemill.lowering.attention import find_attention
from enginemill.lowering.grid import Range, activation_grid
from enginemill.lowering.half_types import half_type
from enginemill.lowering.layers import FLOATS, Layer, find_layers
from enginemill.lowering.placement import place
from enginemill.lowering.recipe import Recipe
from enginemill.lowering.small_layers import too_small
from enginemill.lowering.source import is_prequantized, quantized_products

_THOROUGH_ROWS = 8192
_PLOTTED_BINS = 64
# Values this large are a mask's, and one scale cannot serve both them and the data.
_MASK_MAGNITUDE = 1e9


def plan(
    recipe: Recipe,
    model_path: Path,
    samples: Samples | None,
    statistics: Path | None,
    settings: CalibrationSettings,
    folder: Path,
) -> tuple[ir.Model, Observations | None]:
    """Fill in the recipe, and write the histograms, and for INT8 the cache, into `folder`."""
    model, scheme = load_model(model_path), recipe.scheme
    if (opset := model.opset_imports[""]) < scheme.opset:
        raise InputError(
            f"precision={scheme.name} needs opset {scheme.opset}, and the exported model has "
            f"{opset}. Use another precision."
        )
    observed = None
    if scheme.activations and settings.cache is not None:
        peaks = cached_ranges(model, Path(settings.cache))
        recipe.sources["cache"] = file_sha256(Path(settings.cache))
        recipe.ranges = {name: Range(amax, True, "cache") for name, amax in peaks.items()}
    elif plugins := model_signature(model).plugins:
        raise InputError(
            f"The model cannot be calibrated for {scheme.name}: no CPU can run its plugin "
            f"operators {name_list(plugins)}. Build it at fp32, or at int8 with calibration.cache."
        )
    else:
        assert statistics is not None
        observed = Observations(statistics, recipe.sources["model"])
        recipe.sources, peaks = observed.sources, observed.peaks
        recipe.synthetic = observed.synthetic
    reachable = [] if is_prequantized(model) else reachable_layers(model, recipe, peaks)
    if not scheme.quantized:
        recipe.kept_fp32, recipe.clamped = plan_half(model, half_type(scheme.float_type), peaks)
        return model, observed

    recipe.settings = asdict(settings) | {"cache": settings.cache and Path(settings.cache).name}
    if scheme.weights_only:
        assert samples is not None
        _plan_blocks(model, recipe, reachable, samples, peaks, settings)
        return model, observed
    histograms = {} if observed is None else observed.histograms
    _choose_ranges(model, recipe, histograms, settings)
    layers = _usable_layers(model, recipe, reachable, histograms, settings)
    if layers and recipe.target.float_type != BASELINE.float_type:
        recipe.kept_fp32, recipe.clamped = plan_half(model, half_type(scheme.float_type), peaks)
    if layers and settings.attention:
        plan_attention(model, recipe, histograms)
    rows_of: RowSource = _no_rows
    if observed is not None:
        rows_of = observed.rows
        if settings.thorough and layers:
            assert samples is not None
            rows_of = _more_rows(model, layers, samples)
        # Smoothing evens out the channels' sizes, to which a floating grid is blind.
        if scheme.integer:
            tune_activations(model, recipe, layers, histograms, rows_of, settings)
    quantize_weights(model, recipe, layers, rows_of, settings)

    ranges = {name: extent.amax for name, extent in recipe.ranges.items()}
    if scheme.integer:
        cache.write_cache(folder / CALIBRATION_CACHE, ranges, settings.method)
    sites = place(model, layers, recipe.target, (), find_attention(model, recipe.attention))
    used = dict.fromkeys(site.tensor for site in sites)
    if lacking := [name for name in used if name not in ranges]:
        recipe.notes.append(f"The cache has no scale for {name_list(lacking)}: they stay in float.")
    if dead := [name for name in used if name in histograms and not histograms[name].amax]:
        recipe.notes.append(f"Always zero on the calibration samples: {name_list(dead)}.")
    plotted = {
        name: _plotted(histograms[name], recipe.ranges[name]) for name in used if name in histograms
    }
    write_record(folder / HISTOGRAMS, Histograms(plotted))
    return model, observed


def _plan_blocks(
    model: ir.Model,
    recipe: Recipe,
    candidates: list[Layer],
    samples: Samples,
    peaks: Mapping[str, float],
    settings: CalibrationSettings,
) -> None:
    if not (layers := blocked_layers(model, recipe, candidates, settings)):
        return
    if (float_type := recipe.target.float_type) != BASELINE.float_type:
        recipe.kept_fp32, recipe.clamped = plan_half(model, half_type(float_type), peaks)
    # At 4 bits GPTQ pairs all of a layer's features, which the statistics' rows are too few for.
    fitted = settings.rounding or settings.smoothing or settings.bias_correction
    rows_of = _more_rows(model, layers, samples) if fitted else _no_rows
    quantize_blocks(model, recipe, layers, rows_of, settings)


def _choose_ranges(
    model: ir.Model,
    recipe: Recipe,
    histograms: Mapping[str, Histogram],
    settings: CalibrationSettings,
) -> None:
    method = settings.method
    if histograms and method == "entropy" and not recipe.scheme.integer:
        method = "auto"
        recipe.notes.append(
            f"calibration.method=entropy is for integers, so auto chose the {recipe.scheme.title} "
            "ranges."
        )
    for name, histogram in histograms.items():
        grid = activation_grid(recipe.target, histogram.signed)
        if grid.floating:
            amax = choose_float_range(histogram, method, settings.percentile, grid)
        else:
            amax = choose_range(histogram, method, settings.percentile, grid.highest)
        recipe.ranges[name] = Range(amax, histogram.signed, method)
    tensors = [name_of(value) for value in computed_values(model) if value.dtype in FLOATS]
    for name, amax in settings.ranges.items():
        if name not in tensors:
            raise InputError(
                f"calibration.ranges has '{name}', which is no float tensor of the exported model. "
                f"{nearest_names(name, tensors)}"
            )
        signed = name not in histograms or histograms[name].signed
        recipe.ranges[name] = Range(amax, signed, "configured")


def _usable_layers(
    model: ir.Model,
    recipe: Recipe,
    candidates: list[Layer],
    histograms: Mapping[str, Histogram],
    settings: CalibrationSettings,
) -> list[Layer]:
    scheme = recipe.scheme
    if is_prequantized(model):
        if not scheme.integer and set(quantized_products(model).values()) - {scheme.number_type}:
            raise InputError(
                f"The model is quantized to integers already, so precision={scheme.name} cannot "
                "be built from it. Use int8, or start from the float model."
            )
        recipe.notes.append("The model is quantized already, and is built as it is.")
        return []
    layers, lacking = [], []
    picky = recipe.target.tensorrt and not settings.small_layers
    for layer in candidates:
        tensor = name_of(layer.input)
        histogram = histograms.get(tensor)
        if picky and (why := too_small(layer, scheme)):
            recipe.too_small[layer.name] = why
        elif tensor not in recipe.ranges:
            recipe.kept_float[layer.name] = f"there is no scale for its input '{tensor}'"
            lacking.append(tensor)
        elif histogram and (histogram.non_finite or histogram.amax > _MASK_MAGNITUDE):
            recipe.kept_float[layer.name] = f"its input '{tensor}' holds mask or non-finite values"
        else:
            layers.append(layer)
    if lacking:
        recipe.notes.append(
            f"The cache has no scale for {name_list(dict.fromkeys(lacking), limit=50)}, so the "
            "layers that read them stay in float. calibration.ranges can supply them."
        )
    if not candidates and not find_layers(model)[0]:
        recipe.notes.append(
            "The model has nothing to quantize: no Conv, Gemm or MatMul with usable weights."
        )
    elif candidates and len(recipe.too_small) == len(candidates):
        recipe.notes.append(
            f"No layer was quantized: all are too small to run faster in {scheme.title} on "
            "TensorRT. Use fp16, or set calibration.small_layers=true to quantize them all the "
            "same."
        )
    elif candidates and not layers and not lacking:
        recipe.notes.append(
            "No layer was quantized: each one's input holds mask or non-finite values. "
            "Check the calibration samples."
        )
    return layers


def _no_rows(key: str) -> None:
    """A cache comes with no data."""


def _more_rows(model: ir.Model, layers: list[Layer], samples: Samples) -> RowSource:
    sampler = RowSampler(layers, samples.smallest(), _THOROUGH_ROWS)
    batches = track(samples.smallest(), "sampling layer inputs", samples.count)
    for batch, tensors in tapped(model, sampler.tensors, batches):
        sampler.add(batch, tensors, sample_hash(batch))
    return sampler.finish().get


def _plotted(histogram: Histogram, extent: Range) -> TensorHistogram:
    counts = np.ceil(histogram.linear(_PLOTTED_BINS) - 1e-6).astype(int).tolist()
    return TensorHistogram(histogram.amax, extent.amax, extent.method, counts)
