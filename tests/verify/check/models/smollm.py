"""Checks a real language model. It takes many minutes, so it is no part of the suite.

python -m tests.verify.check.models.smollm [prefill] [decode] [ports] [compile]
"""

import argparse
import sys
import time
from pathlib import Path

import exact
from tests.verify.check.models.llamas import FAULTS, ported, torch, transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = "float32", "bfloat16"


def load(dtype="float32", **options):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=getattr(torch, dtype), **options)
    return model.eval().requires_grad_(False)


def prompt(count):
    text = (Path(__file__).parents[4] / "docs" / "bounds.md").read_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    return tokenizer(text[: 20 * count], return_tensors="pt").input_ids[:, :count]


def prefill(options):
    for dtype in options.dtypes:
        yield f"{dtype}, {options.tokens} tokens", exact.check(load(dtype), prompt(options.tokens)), None


def decode(options):
    for dtype in options.dtypes:
        model = load(dtype)
        output = model(prompt(16))
        for step in range(options.steps):
            batch = {"input_ids": output.logits[:, -1:].argmax(-1), "past_key_values": output.past_key_values}
            yield f"{dtype}, decoded token {step + 1}", exact.check(model, batch), None
            output = model(**batch)


def ports(options):
    original, x = load(), prompt(24)
    yield "eager against sdpa", exact.check(load(attn_implementation="eager"), x, reference=original), None
    yield "bfloat16 against float32", exact.check(load("bfloat16"), x, reference=original), None
    for name, (change, module) in FAULTS.items():
        yield name, exact.check(ported(original, change), x, reference=original), module


def compiled(options):
    for dtype in options.dtypes:
        yield f"{dtype}, compiled", exact.check(torch.compile(load(dtype)), prompt(8)), None


def main():
    parts = {"prefill": prefill, "decode": decode, "ports": ports, "compile": compiled}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    parser.add_argument("--tokens", type=int, default=256, help="in the prefill")
    parser.add_argument("--steps", type=int, default=50, help="tokens to decode")
    options, mistakes, start = parser.parse_args(), 0, time.process_time()
    for name, result, module in (case for part in options.parts for case in parts[part](options)):
        off = [layer for layer, check in result.layers.items() if not check]
        right = bool(result) if module is None else off == [module] == [result.first]
        mistakes += not right
        took, start = time.process_time() - start, time.process_time()
        found = f"{result!r}, {len(result.unchecked)} unchecked", *result.causes
        print(f"{name}: {'; '.join(found)} ({took:.0f} s)", flush=True)
        if not right:
            print(f"MISTAKE at {', '.join(off[:8])}\n{str(result)[:2500]}", flush=True)
    sys.exit(mistakes > 0)


if __name__ == "__main__":
    main()
