"""`exact check`: bug or rounding?"""

import os
from contextlib import ExitStack
from typing import Any

import click

import exact
from exact.cli.inputs import read_inputs
from exact.cli.options import MODEL_OPTIONS, model_options, refuse_options, scheduler_option
from exact.cli.outputs import finish, output_option
from exact.errors import ExactError, listed


@click.command("check")
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[INPUTS [OBSERVED [OTHER]]]")
@click.option(
    "--inputs", multiple=True, metavar="FILE", help="The inputs. Repeat it for a model with several."
)
@click.option("--observed", metavar="FILE", help="The output to check. Without it, an ONNX model is run.")
@click.option("--other", metavar="FILE", help="A second output, to check too and to compare.")
@click.option("--reference", metavar="MODEL", help="The original that MODEL is a port of. Both are run.")
@click.option("--format", metavar="NAME", help="The kernel's format, or a whole recipe. Text files need it.")
@click.option("--accumulate", metavar="NAME", help="The accumulator's format.  [default: at least float32]")
@click.option(
    "--tensor-core",
    metavar="NAME",
    help="The GPU whose tensor cores ran the sums: v100, a100, ada, h100 or b200.",
)
@click.option("--intermediates", metavar="NAME", help="The kernel is fused, and works in float32 or float64.")
@click.option(
    "--calibrated", metavar="PART", help="For a scheme: take OBSERVED's own scales or global_scale."
)
@click.option("--atol", type=float, help="Also test your absolute tolerance.")
@click.option("--rtol", type=float, help="Also test your relative tolerance.")
@model_options
@scheduler_option
@output_option
def command(
    model: str,
    files: tuple[str, ...],
    inputs: tuple[str, ...],
    observed: str | None,
    other: str | None,
    reference: str | None,
    format: str | None,
    outputs: tuple[str, ...],
    loading: dict[str, Any],
    **options: Any,
) -> None:
    """Check OBSERVED, which a kernel computed for MODEL on INPUTS: rounding, wrong, suspect or inconclusive.

    MODEL is a model's file, or FILE.py:NAME for a function or a PyTorch module, which is run. Several INPUTS
    are one archive, by name or as a saved tuple; or give --inputs for each in turn.

    With no OBSERVED, an ONNX model or a function is run, and each of its operators is checked. That tests
    its kernels; --reference tests its logic. OBSERVED may be an archive of values that another runtime
    had, named after MODEL's nodes or modules: the result then says where the two diverge.

    MODEL may be a quantization scheme, such as mxfp4. OBSERVED is then what a quantizer made of INPUTS: the
    decoded values, or CHECKPOINT:WEIGHT.

    Exit codes: 0 rounding or equal, 1 wrong, 2 bad input, 3 suspect or inconclusive.
    """
    from exact.capture.sources import with_inputs
    from exact.files.scripts import file_of, named_function
    from exact.files.tensors import read_tensor, tensor_names
    from exact.files.tensors.quantized import read_quantized
    from exact.quantization.settings import SCHEMES

    rest = list(files)
    inputs = inputs or tuple(rest.pop(0) for _ in rest[:1])
    observed, other = (path or (rest.pop(0) if rest else None) for path in (observed, other))
    if not inputs:
        raise ExactError("give the model's inputs too, as in: exact check m.onnx x.npy y.npy")
    if rest:
        raise ExactError(f"{rest[0]}: this is one file too many; give --inputs before each of several inputs")
    if model.endswith(".py"):
        raise ExactError(f"{model}: name the function in it too, as in {model}:attention")
    if model.partition(",")[0] in SCHEMES and not os.path.exists(model):
        refuse_options({"other", "reference", *MODEL_OPTIONS} - {"quantization"}, "a model, not a scheme")
        if len(inputs) > 1 or not observed or other:
            raise ExactError(f"give a scheme one tensor and its result: exact check {model} x.npy y.npy")
        if tensor_names(observed):
            seen = read_quantized(observed, None, loading.get("quantization"))
        else:
            seen = _read_observed(observed, format, ())
        record: Any = exact.check(exact.Scheme(model), read_tensor(inputs[0]), seen, format, **options)
        finish(record, outputs, [*inputs, observed])
    with ExitStack() as running:
        code = running.enter_context(named_function(model)) if file_of(model) else None
        if code or observed is None:
            refuse_options(MODEL_OPTIONS, "a model's file and an observed output")
        if reference and observed:
            raise ExactError("with --reference, MODEL is run for its values; leave out the observed output")
        x = _arguments(code, model, inputs) if code else None
        dump = observed and _dump(observed, code or model, x)
        if observed is None or dump:
            scripted = reference is not None and file_of(reference)
            original = running.enter_context(named_function(str(reference))) if scripted else reference
            options |= {"format": format, "other": other, "reference": original}
            record = exact.check(code or model, x if code else _feed(inputs), dump or ..., **options)
        else:
            net = None if code else exact.load(model, **loading)
            net, x = (net, _read_inputs(net, inputs)) if net else with_inputs(code, x)
            results = [path and _read_observed(path, format, net.graph.outputs) for path in (observed, other)]
            record = exact.check(net, x, results[0], format, other=results[1], **options)
    finish(record, outputs, [model, *inputs, observed, other, reference])


def _read_inputs(net: Any, paths: tuple[str, ...]) -> Any:
    """One file keeps its own shape, which the observed output then shares."""
    from exact.files.tensors import read_tensor

    return read_tensor(paths[0]) if len(paths) == len(net.graph.inputs) == 1 else read_inputs(net, paths)


def _feed(paths: tuple[str, ...]) -> Any:
    """The inputs of a model that is only run, and so may have operators that cannot be loaded."""
    from exact.files.tensors import read_tensor, tensor_names

    names = tensor_names(paths[0]) if len(paths) == 1 and ":" not in paths[0] else []
    if len(names) > 1:
        return {name: read_tensor(paths[0], name) for name in names}
    return read_tensor(paths[0]) if len(paths) == 1 else [read_tensor(path) for path in paths]


def _arguments(code: Any, name: str, paths: tuple[str, ...]) -> Any:
    from exact.capture.arguments import signature_of

    if isinstance(code, type):
        raise ExactError(f"{name} is a class; name an instance of it, such as model = {code.__name__}()")
    given, signature = _feed(paths), signature_of(code)
    if not isinstance(given, dict):
        given = tuple(given) if isinstance(given, list) else (given,)
    else:  # torch.save numbers a tuple's tensors from 0, and np.savez from arr_0
        numbered = {key.removeprefix("arr_"): value for key, value in given.items()}
        if set(numbered) == {str(i) for i in range(len(given))}:
            given = tuple(numbered[str(i)] for i in range(len(given)))
    try:
        signature.bind(**given) if isinstance(given, dict) else signature.bind(*given)
    except TypeError as error:
        found = f"{paths[0]}, which has {listed(list(given))}" if isinstance(given, dict) else listed(paths)
        raise ExactError(
            f"{name} takes {listed(list(signature.parameters))}, and got {found} ({error}); save one archive "
            "with its parameters' names, or give --inputs for each, and give the others defaults"
        ) from None
    return given


def _dump(path: str, model: Any, x: Any) -> dict[str, Any] | None:
    """The tensors of an archive, if it names any part of the model other than its outputs."""
    from exact.files.paths import split_name
    from exact.files.tensors import read_tensor, tensor_names
    from exact.verify.check.models import is_dump

    names = tensor_names(path) if split_name(path)[1] is None else []
    if not is_dump(model, x, dict.fromkeys(names)):
        return None
    return {name: read_tensor(path, name) for name in names}


def _read_observed(path: str, format: str | None, outputs: tuple[str, ...]) -> Any:
    from exact.files.paths import split_name
    from exact.files.tensors import is_text, read_tensor, tensor_names
    from exact.floats import Floats

    if format is None and is_text(path):
        raise ExactError(
            f"{path}: text does not say what format it came from; declare one, as in --format float32"
        )
    stated = format and Floats.of("float32" if format == "tf32" else format, quantizing=True).output
    names = [name for name in tensor_names(path) if name in outputs] if split_name(path)[1] is None else []
    return {name: read_tensor(path, name, stated) for name in names} or read_tensor(path, format=stated)
