"""Is my quantizer right? It is if every element has the value that the scheme gives it, with no tolerance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, located
from exact.formats import Format
from exact.formats.integers import Integers
from exact.quantization import Quantized, Scheme
from exact.quantization.quantizer import floats_of
from exact.rational import as_numpy
from exact.verify.quantizers import conventions
from exact.verify.quantizers.records import Mismatch, QuantizerCheck
from exact.verify.quantizers.trials import Trials

CALIBRATED = {None: (), "global_scale": ("global_scale",), "scales": ("global_scale", "scales", "zeros")}


def check_quantizer(
    scheme: Scheme, x: object, observed: Any, format: object = None, calibrated: str | None = None
) -> QuantizerCheck:
    """`observed` is a `Quantized`, or floats that were decoded in their own dtype, in x's or in `format`."""
    with located("x"):
        x = np.atleast_1d(floats_of(x))
    observed, formats = _observed(observed, x, format)
    if not x.size:
        return QuantizerCheck("inconclusive", "x is empty", str(scheme), x.shape, 0, (), None)
    trials = Trials(x, observed, formats, _calibration(scheme, observed, calibrated))
    expected, differs = trials.compare(scheme)
    places = np.unravel_index(np.flatnonzero(differs)[:5], x.shape)
    columns = (np.asarray(values[places], np.float64).tolist() for values in (x, expected, observed))
    examples = tuple(map(Mismatch, zip(*(axis.tolist() for axis in places), strict=True), *columns))
    facts = str(scheme), x.shape, int(differs.sum()), examples
    reason = f"{facts[2]:,} of {x.size:,} elements are not what {scheme} gives"
    if examples and not (observed != 0).any():  # any scheme whose scales underflow would fit
        return QuantizerCheck("wrong", f"{reason}, and all are zero", *facts, None)
    if (found := conventions.search(scheme, trials) if examples else scheme) is None:
        causes = _other_causes(scheme, trials, calibrated)
        return QuantizerCheck("wrong", reason, *facts, None, explanations=causes)
    way = trials.reproduces(found)
    assert way is not None
    verdict: Any = "wrong"
    if not examples:
        doubt = _doubt(scheme, expected, way.format)
        if calibrated == "scales" and (lost := erased(x, observed)):
            doubt = f"{lost:,} elements are lost to a scale of zero, which fits any code"
        given = f", for the observed {calibrated.replace('_', ' ')}" if calibrated else ""
        verdict = "inconclusive" if doubt else "equal"
        reason = doubt or f"every element is what {scheme} gives{given}"
    libraries = (name for name, own in conventions.of_libraries(found) if trials.reproduces(own))
    # Scales that were given tell nothing of the rule or the library that chose them.
    named = () if calibrated == "scales" else tuple(dict.fromkeys(libraries))
    alike = conventions.alike(found, trials, scales_given=calibrated == "scales")
    causes = conventions.causes(found, scheme, x.shape)
    return QuantizerCheck(verdict, reason, *facts, str(found), named, alike, causes, str(way))


def erased(x: NDArray[Any], q: Quantized) -> int:
    """The elements that a scale of zero loses, though even the tensor's greatest scale would keep them."""
    if (scales := q.scales.astype(float)).all():
        return 0
    offsets = 0 if q.offsets is None else q.spread(q.offsets.astype(float))
    sizes = np.abs(x.astype(float) - offsets * float(q.global_scale))
    return int((q.spread(scales == 0) & (sizes > np.abs(scales * float(q.global_scale)).max() / 2)).sum())


def _doubt(scheme: Scheme, expected: Any, decoded: Format | None) -> str:
    """Why agreement would not show that the codes are right."""
    element = scheme.element
    if decoded and decoded.precision < (element.bits if isinstance(element, Integers) else element.precision):
        return f"{decoded} cannot tell all the codes of {element} apart; give a Quantized, or wider floats"
    return "" if (expected != 0).any() else "every value is zero, which tests nothing"


def _observed(observed: Any, x: NDArray[Any], format: object) -> tuple[Any, list[Format]]:
    """With the formats in which it may have been decoded. Its values never choose one."""
    if observed is ... or observed is None:
        raise ExactError("give what the quantizer made of x: a Quantized, or the decoded values")
    formats = []
    if not isinstance(observed, Quantized):
        if getattr(getattr(observed := as_numpy(observed), "dtype", None), "kind", "") in ("i", "u"):
            raise ExactError(
                "observed has integers, which may be codes; give Quantized(codes, scales), or floats"
            )
        with located("observed"):
            observed = floats_of(observed)
        own = Format.of(observed.dtype)
        usual = dict.fromkeys([own, Format.of("float32"), Format.of(x.dtype if x.itemsize > 1 else own)])
        formats = [each for each in usual if own.holds(each)] if format is None else [Format.of(format)]
    observed = observed if observed.ndim else observed[None]
    if observed.shape != x.shape:
        raise ExactError(f"observed has shape {observed.shape} but x has {x.shape}; give one value for each")
    return observed, formats


def _calibration(scheme: Scheme, observed: Any, calibrated: str | None) -> dict[str, Any]:
    if not isinstance(calibrated, str | None) or calibrated not in CALIBRATED:
        raise ExactError(f"calibrated is {calibrated!r:.80}; give 'scales' or 'global_scale'")
    if calibrated and not isinstance(observed, Quantized):
        raise ExactError("calibrated takes the scales from observed; give that as a Quantized")
    given = {name: part for name in CALIBRATED[calibrated] if (part := getattr(observed, name)) is not None}
    if calibrated == "scales" and scheme.global_scale == "none" and observed.global_scale == 1:
        del given["global_scale"]
    return given


def _other_causes(scheme: Scheme, trials: Trials, calibrated: str | None) -> dict[str, str]:
    """Where no convention fits: which of the two parts is right."""
    seen = trials.observed
    if not isinstance(seen, Quantized) or calibrated:
        return {}
    q = scheme.quantize(trials.x)
    if (q.codes.astype(float) == seen.codes.astype(float)).all():
        return {"stored scales": "The codes are right, and the scales or zero points beside them are not."}
    for kind in ("global_scale", "scales")[scheme.global_scale == "none" :]:
        try:
            if (scheme.quantize(trials.x, **_calibration(scheme, seen, kind)) == seen).all():
                words = kind.replace("_", " ")
                return {f"calibrated {words}": f"It fits its own {words}; declare calibrated={kind!r}."}
        except ExactError:  # they do not fit the scheme's blocks
            continue
    return {}
