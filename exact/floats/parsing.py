"""Reads an order's text. An explicit tree may be of any depth."""

import re
from typing import NoReturn

import numpy as np

from exact.errors import ExactError, LimitError
from exact.floats import stages
from exact.floats.program import BIAS, Indices
from exact.floats.stages import SEQUENTIAL, Choice, Explicit, Named, Stage
from exact.floats.trees import HEADS, LEAVES, Draft
from exact.formats import Format

MOST_NESTING = 32
MOST_OUTPUTS = 2**26

_TOKEN = re.compile(r"[A-Za-z][\w+-]*|[0-9]+|\.\.|#[0-9]+|\S", re.ASCII)
_NAMES = (
    f"one of {', '.join(stages.PLAIN + stages.SORTS)}, lanes:L, split:P, blocks:B, tail:L, random:SEED, "
    "or a tree such as ((0,1),(2,3))"
)


def parse(text: str) -> Stage | Choice:
    reader = _Reader(text)
    order = reader.choice() if reader.skip("{") else reader.stage(0)
    reader.expect("")
    return order


def check_table(rows: int, columns: int) -> None:
    if rows * columns > MOST_OUTPUTS:
        raise LimitError(f"an order names a choice for over {MOST_OUTPUTS:,} outputs; use a smaller batch")


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at = text, [*_TOKEN.findall(text), "", ""], 0

    def fail(self, wanted: str) -> NoReturn:
        found = repr(self.peek()[:40]) if self.peek() else "the end"
        before = "".join(self.tokens[max(self.at - 8, 0) : self.at])[-40:]
        shown = self.text[:60] + "…" * (len(self.text) > 60)
        raise ExactError(
            f"order {shown!r}: found {found}{f' after {before!r}' * bool(before)}; write {wanted}"
        )

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead]

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def skip(self, token: str) -> bool:
        self.at += (found := self.tokens[self.at] == token)
        return found

    def expect(self, token: str) -> None:
        if not self.skip(token):
            self.fail(repr(token) if token else "nothing more")

    def number(self, least: int = 0) -> int:
        if not re.fullmatch("[0-9]{1,19}", self.peek()) or not least <= int(self.peek()) < 2**63:
            self.fail(f"an integer from {least} to 2^63 − 1")
        return int(self.take())

    def format_after(self, mark: str) -> Format | None:
        return Format.of(self.take()) if self.skip(mark) else None

    def stage(self, depth: int) -> Stage:
        name = self.peek()
        if depth > MOST_NESTING:
            raise LimitError(f"an order nests named stages over {MOST_NESTING} deep; write it as a tree")
        if name == "(" or name.isdigit() or (name in HEADS and self.peek(1) == "("):
            tree = self.explicit()
            if depth and BIAS in tree.program.operands:
                raise ExactError("order: a tree inside a named order holds the bias; let the recipe place it")
            return tree
        if name not in stages.PLAIN + stages.SORTS + stages.COUNTED:
            self.fail(_NAMES)
        self.take()
        count, partial, combine = 0, None, None
        if name in stages.COUNTED:
            if not self.skip(":"):
                self.fail(f"a number too, as in {name}:8")
            count = self.number(least=0 if name == "random" else 1)
        if name in stages.PARTITIONS:
            partial = self.format_after(":")
            if self.skip("("):
                combine = self.part(depth)
                self.expect(")")
        format = self.format_after("@")
        inner = self.part(depth) if name in stages.NESTING and self.skip("/") else None
        return Named(name, count, partial, combine, format, inner)

    def part(self, depth: int) -> Stage | None:
        stage = self.stage(depth + 1)
        return None if stage == SEQUENTIAL else stage

    def explicit(self) -> Explicit:
        draft, labels = Draft(), dict[str, int]()
        stack: list[tuple[str, str, list[int]]] = [("", "", [])]
        while True:
            label = self.take() if self.peek().startswith("#") and self.peek(1) == "=" else ""
            self.at += bool(label)
            token = self.peek()
            if token == "(" or (token in HEADS and self.peek(1) == "("):
                stack.append((label, "" if token == "(" else self.take(), []))
                self.take()
                continue
            if label or not (token.isdigit() or token in labels or token in LEAVES):
                self.fail(
                    "a bracket" if label else "a term's number, a bracket, bias, zero or an earlier #label"
                )
            if token.isdigit():
                stack[-1][2].extend(map(draft.term, self.run()))
            else:
                stack[-1][2].append(LEAVES[token] if self.take() in LEAVES else labels[token])
            while len(stack) > 1 and self.skip(")"):
                label, head, operands = stack.pop()
                stack[-1][2].append(value := draft.step(head, operands, self.format_after("@")))
                if label:
                    if len(operands) == 1 and not head:
                        self.fail(f"{label} before a step, not before a lone operand")
                    labels[label] = value
            if len(stack) == 1:
                return Explicit(*draft.finish(draft.step("", stack[0][2])))
            if not self.skip(","):
                self.fail("',' or ')'")

    def run(self) -> range:
        first = last = self.number()
        stride = 1
        if self.skip(".."):
            last = self.number()
            stride = self.number(least=1) if self.skip(":") else 1
            if (last - first) % stride or abs(last - first) >= 2**62:
                self.fail("a run whose last term is a whole number of strides from its first")
        return range(first, last + 1, stride) if first <= last else range(first, last - 1, -stride)

    def choice(self) -> Stage | Choice:
        choices: list[Stage] = []
        while not choices or self.peek() != "[":
            choices.append(self.stage(0))
            self.expect(";")
        rows: list[Indices] = []
        times: list[int] = []
        total = 0
        while not rows or self.skip(","):
            rows.append(self.row(len(choices)))
            times.append(self.times())
            if len(rows[-1]) != len(rows[0]):
                self.fail("rows of one length")
            check_table(total := total + times[-1], len(rows[0]))
        self.expect("}")
        return stages.choice_of(choices, np.repeat(rows, times, axis=0))

    def row(self, choices: int) -> Indices:
        self.expect("[")
        entries: list[int] = []
        times: list[int] = []
        while not entries or self.skip(","):
            entries.append(self.number())
            if entries[-1] >= choices:
                self.fail(f"choices from 0 to {choices - 1}")
            times.append(self.times())
        self.expect("]")
        check_table(1, sum(times))
        return np.repeat(np.array(entries, np.int32), times)

    def times(self) -> int:
        return self.number(least=1) if self.skip("*") else 1
