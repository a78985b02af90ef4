"""Judges each part of a PyTorch reference, from the cuts that a port's values made in it."""

from contextlib import suppress

from exact.capture.torch.drafting import net_of
from exact.capture.torch.nesting import Visit
from exact.capture.torch.program import Program, Ref, refs_in
from exact.errors import ExactError
from exact.verify.check.models import parts
from exact.verify.check.models.calls import NO_INPUT
from exact.verify.check.models.cuts import Cut, Cutter
from exact.verify.check.models.tally import Piece, Tally


class Stretches:
    def __init__(self, cutter: Cutter, tally: Tally) -> None:
        self.cutter, self.cuts, self.tally = cutter, cutter.cuts, tally
        self.whole = cutter.recorder.program
        self.makers = {ref: i for i, step in enumerate(self.whole.steps) for ref in refs_in(step.results)}

    def judge(self) -> None:
        for cut in self.cuts.values():
            try:
                piece = self._piece(cut, cut.visit, set())
            except ExactError as error:
                self.tally.miss(cut.visit.name, cut.visit.kind, str(error).partition(";")[0])
            else:
                parts.examine_part(piece, self.tally)
        if not self.cutter.port.dumped and self.tally.failing():
            for visit, results in self.cutter.results.items():
                with suppress(ExactError):
                    self._allow_other_form(visit, results)

    def _allow_other_form(self, visit: Visit, results: list[Ref]) -> None:
        """A port may hold a module's inner values in another form, as when it permutes the heads.

        Then they are nothing like the reference's where the change is made and where it is undone, and the
        module as a whole is unchanged. Small faults are never excused so, since the whole could hide them.
        """
        inner = {ref: cut for ref, cut in self.cuts.items() if visit in cut.visit.lineage}
        near = [cut for cut in inner.values() if visit in cut.visit.lineage[:2]]
        off = {cut.visit for cut in near if cut.visit.name in self.tally.failing()}
        if len(off) < 2 or not results or off != {cut.visit for cut in near if cut.is_unlike}:
            return
        wholes = [self._piece(self.cuts[ref], visit, inner.keys() - set(results)) for ref in results]
        if all(map(self.tally.holds, wholes)):
            for each in off:
                self.tally.forget(each.name)
                why = f"the port's values differ there, but {visit.name} as a whole does not"
                self.tally.skip(each.name, each.kind, why)
            for whole in wholes:
                self.tally.examine(whole)

    def _piece(self, cut: Cut, visit: Visit, ignored: set[Ref]) -> Piece:
        """The steps that lead from earlier cuts to this one. They pass through those that are `ignored`."""
        whole, values = self.whole, self.cutter.values
        program = Program(outputs={(): cut.ours}, names=whole.names)
        waiting, seen, steps = [cut.ours], set(), set()
        while waiting:
            if (ref := waiting.pop()) in seen:
                continue
            seen.add(ref)
            if ref in ignored:
                waiting.append(self.cuts[ref].ours)
            elif ref in values:
                program.inputs[f"x{len(program.inputs)}"] = ref
            elif ref in whole.constants:
                program.constants[ref] = whole.constants[ref]
            else:
                steps.add(index := self.makers[ref])
                waiting += refs_in((whole.steps[index].args, whole.steps[index].kwargs))
        program.steps = [whole.steps[index] for index in sorted(steps)]
        net = net_of(program.renamed({ref: self.cuts[ref].ours for ref in ignored}))
        feed = {name: values[ref] for name, ref in program.inputs.items() if name in net.graph.inputs}
        return parts.part(
            visit.name, visit.kind, net, feed or NO_INPUT, cut.theirs, cut.note, self.cutter.port
        )
