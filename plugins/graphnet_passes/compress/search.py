"""Spends the time limit on cuts and retraining, toward a speed-up or within a drop."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

import graphnet as gn
from graphnet_passes.compress.clock import Clock
from graphnet_passes.compress.cuts import Cuts
from graphnet_passes.compress.judge import Judge, Score
from graphnet_passes.compress.options import Options
from graphnet_passes.compress.report import make_report, row_of
from graphnet_passes.compress.teacher import Teacher

# Shares of the time limit.
_FOR_ANSWERS, _FOR_A_RANKING, _FOR_JUDGING, _FOR_A_ROUND = 0.15, 0.08, 0.03, 0.12
_FOR_A_SECOND_RANKING = 0.15  # the most, of the time that is left
_RANKING_COST = 3  # of a row, in predictions
_RANKED_ROWS, _JUDGED_ROWS = (256, 4096), (500, 20_000)  # the fewest and the most
_HELD_OUT = 0.1
_FEWEST_ROWS = 10
_QUANTIZED_ROWS = 512, 32  # to calibrate a result on, and a model that is only timed
_EPOCHS, _LEAST_STEPS = 20, 2000  # of one retraining; small models end there, before their time
_INT8_GAIN = 2.5  # a first guess, which timings correct
_DEEP = 0.3  # A smaller share is reached in two cuts, with retraining between.
_LEAST_FOR_ONE_MEMBER = 2  # A smaller speed-up leaves an ensemble its members.
_MARGIN, _NEAR = 1.04, 1.15  # A cut is taken if its speed-up is between these, times the goal.
_MOST_TIMINGS, _MOST_FAILURES = 6, 3
_SECONDS_A_MARK = 10


@dataclass
class Notes:
    """With the student, all that a resumed run needs."""

    lessons: int  # the rows that the teacher has answered
    ranked: int
    judged: int
    spent: float = 0.0
    cuts: int = 0  # that the student has had
    is_cut: bool = False  # whether it has reached the size that `speedup` needs
    failures: int = 0
    reserve: float = 0.0  # the seconds that it takes to quantize and judge
    rows: list[dict[str, Any]] = field(default_factory=list)  # of the report


class Candidate(NamedTuple):
    model: gn.Model
    score: Score


class Search:
    def __init__(self, options: Options, model: gn.Model, data: gn.Examples, clock: Clock):
        self._options, self._original, self._data, self._clock = options, model, data, clock
        self._chosen = {node.name for node in model.layers.select(options.nodes)}
        train, held_out = _parts(model, data)
        clock.announce("running the original")
        self._teacher = teacher = Teacher(model, train, clock)
        if marked := data.bookmark.last():
            self._student, self._notes = marked[0], Notes(**marked[1])
            self._lessons = teacher.lessons(self._notes.lessons, 0)
        else:
            start = clock.spent
            self._lessons = teacher.lessons(_RANKED_ROWS[0], start + clock.limit * _FOR_ANSWERS)
            affordable = clock.limit * self._lessons.rows / max(clock.spent - start, 1e-6)
            ranked = int(np.clip(affordable * _FOR_A_RANKING / _RANKING_COST, *_RANKED_ROWS))
            judged = int(np.clip(affordable * _FOR_JUDGING, *_JUDGED_ROWS))
            self._student, self._notes = (
                teacher.student(),
                Notes(self._lessons.rows, ranked, judged),
            )
        order = np.random.default_rng(0).permutation(held_out.rows)
        self._judge = Judge(model, held_out.take(order[: self._notes.judged]))
        if marked:
            clock.spent = self._notes.spent

    def run(self) -> gn.Model:
        goal, asked = self._options.goal
        best = self._to_speedup(asked) if goal == "speedup" else self._within_drop(asked)
        is_unseen = bool(self._data.validation) and self._original.validation_split is None
        facts = {"seconds": round(self._clock.spent), "rows taught": self._lessons.rows}
        best.model.report = make_report(
            self._options, self._original, *best, self._judge, self._notes.rows, facts, is_unseen
        )
        return best.model

    def _to_speedup(self, goal: float) -> Candidate:
        clock, notes = self._clock, self._notes
        share = min((_INT8_GAIN if self._options.quantize else 1) / goal, 1)
        if not notes.cuts and goal >= _LEAST_FOR_ONE_MEMBER and (member := self._one_member()):
            self._student, notes.cuts = self._distil(member, clock.limit * _FOR_A_ROUND), 1
            self._mark(self._student)
        cuts = None
        if not notes.cuts and share < _DEEP:
            start, cuts = clock.spent, self._rank()
            if clock.spent - start < clock.left * _FOR_A_SECOND_RANKING:
                cut, cuts = cuts.after(cuts.steps_to(sqrt(share))), None
                self._student, notes.cuts = self._distil(cut, clock.limit * _FOR_A_ROUND), 1
                self._mark(self._student)
        if not notes.is_cut:
            share = sqrt(share) if notes.cuts else share
            self._student, cuts = self._cut_to_speedup(cuts or self._rank(), goal, share), None
            notes.is_cut = True
            self._mark(self._student)
        if notes.cuts:
            until = clock.limit - notes.reserve
            self._student = self._teacher.distil(
                self._student, self._lessons, until, self._epochs, self._mark_if_due
            )
        forms = self._candidates(self._student, "retrained" if notes.cuts else "uncut")
        enough = [each for each in forms if each.score.speedup >= goal]
        return max(enough or forms, key=lambda each: each.score.speedup)

    def _cut_to_speedup(self, cuts: Cuts, goal: float, share: float) -> gn.Model:
        """The mildest cut that is timed as fast enough; failing that, as nearly the fastest."""
        clock = self._clock
        tried: dict[int, tuple[float, gn.Model]] = {}
        while len(tried) < _MOST_TIMINGS and (steps := cuts.steps_to(share)) not in tried:
            clock.announce("timing a cut")
            start, cut = clock.spent, cuts.after(steps)
            model, speed = max(self._timed_forms(cut, _QUANTIZED_ROWS[1]), key=lambda x: x[1])
            self._notes.rows.append(row_of("cut", model, self._judge.score(model, speed)))
            self._notes.reserve = 1.5 * (clock.spent - start)
            tried[steps] = speed[0], cut
            is_enough = any(each >= _MARGIN * goal for each, _ in tried.values())
            spared = clock.limit / 2 if is_enough else self._notes.reserve
            if _MARGIN <= speed[0] / goal <= _NEAR or clock.left < spared:
                break
            times = {cuts.shares[each]: 1 / speedup for each, (speedup, _) in tried.items()}
            share = _share_for(times, 2 / ((_MARGIN + _NEAR) * goal))
        fastest = max(speedup for speedup, _ in tried.values())
        least = next(each for each in (_MARGIN * goal, goal, fastest / _NEAR) if each <= fastest)
        steps = min(each for each, (speedup, _) in tried.items() if speedup >= least)
        self._notes.cuts += steps > 0
        return tried[steps][1]

    def _within_drop(self, most: float) -> Candidate:
        """Each round halves the cost. One that loses too much is undone, and halves the stride."""
        clock, notes = self._clock, self._notes

        def passing(student: gn.Model, stage: str) -> list[Candidate]:
            return [each for each in self._candidates(student, stage) if each.score.drop <= most]

        found = passing(self._student, "resumed") if notes.cuts else []
        cuts, overhead = None, 0.0  # the seconds of a round, but for its retraining
        while notes.failures < _MOST_FAILURES and (clock.left > 1.5 * overhead or not notes.rows):
            start = clock.spent
            if notes.rows or not (cut := self._one_member()):
                cuts = cuts or self._rank()
                if not (steps := cuts.steps_to(0.5 ** (0.5**notes.failures))):
                    break
                cut = cuts.after(steps)
            begun = clock.spent
            student = self._distil(cut, min(clock.limit * _FOR_A_ROUND, clock.left - notes.reserve))
            ended = clock.spent
            if passed := passing(student, f"round {notes.cuts + notes.failures + 1}"):
                self._student, cuts, found = student, None, [_fastest([*found, *passed])]
                notes.cuts += 1
            else:
                notes.failures += 1
            notes.reserve = clock.spent - ended
            overhead = begun - start + notes.reserve
            self._mark(self._student)
        found = found or passing(self._student, "uncut")
        best = _fastest(found) if found else None
        if best and best.score.speedup > 1:
            return best
        original = self._original.copy()
        return Candidate(original, self._judge.score(original, (1, self._judge.speed(original)[1])))

    def _one_member(self) -> gn.Model | None:
        """Of an ensemble, the member that answers most like the whole."""
        nodes = self._student.spec.nodes
        ends = [node for node in nodes if node.op in ("ensemble", "ensemble_mean")]
        if [node.op for node in ends] != ["ensemble", "ensemble_mean"] or self._options.nodes:
            return None
        member: gn.Model = self._student.apply("keep_members", self._lessons, progress=False)
        return member

    def _rank(self) -> Cuts:
        self._clock.announce("ranking")
        return Cuts(self._student, self._lessons.take(slice(self._notes.ranked)), self._chosen)

    @property
    def _epochs(self) -> float:
        return max(_EPOCHS, _LEAST_STEPS * self._student.spec.train.batch_size / self._lessons.rows)

    def _distil(self, student: gn.Model, seconds: float) -> gn.Model:
        until = self._clock.spent + min(seconds, self._clock.left)
        return self._teacher.distil(student, self._lessons, until, self._epochs)

    def _timed_forms(
        self, student: gn.Model, rows: int
    ) -> list[tuple[gn.Model, tuple[float, float]]]:
        """The student in floats, and in int8 if that is faster. Each comes with its speed."""
        model = self._teacher.graduate(student)
        forms = [(model, self._judge.speed(model))]
        if self._options.quantize:
            sample = self._lessons.take(slice(2 * rows))
            sample.targets = {}
            with suppress(gn.SpecError):  # It has no weight that is large enough.
                model = model.apply("quantize", sample, progress=False, rows=rows)
                if (speed := self._judge.speed(model)) > forms[0][1]:
                    forms.append((model, speed))
        return forms

    def _candidates(self, student: gn.Model, stage: str) -> list[Candidate]:
        self._clock.announce("quantizing and verifying")
        forms = self._timed_forms(student, _QUANTIZED_ROWS[0])
        found = [Candidate(model, self._judge.score(model, speed)) for model, speed in forms]
        self._notes.rows += [row_of(stage, *each) for each in found]
        return found

    def _mark(self, student: gn.Model) -> None:
        notes = self._notes
        notes.spent = self._clock.spent
        self._data.bookmark.mark(notes.cuts + notes.failures, student, asdict(notes))

    def _mark_if_due(self, student: gn.Model) -> None:
        if self._clock.spent >= self._notes.spent + _SECONDS_A_MARK:
            self._mark(student)


def _fastest(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda each: each.score.speedup)


def _share_for(times: dict[float, float], wanted: float) -> float:
    """Time is taken as linear in the share of the cost, through the two nearest timings."""
    share, *others = sorted(times, key=lambda each: abs(times[each] - wanted))
    proportional = slope = times[share] / share
    if others:
        slope = (times[share] - times[others[0]]) / (share - others[0])
    slope = float(np.clip(slope, proportional / 4, 2 * proportional))  # Timings are noisy.
    return max(share + (wanted - times[share]) / slope, min(times) / 4)


def _parts(model: gn.Model, data: gn.Examples) -> tuple[gn.Dataset, gn.Dataset]:
    """The rows to learn from, and those to judge by."""
    train = data.require()
    if data.validation:
        return train, data.validation
    if train.rows < _FEWEST_ROWS:
        raise gn.DataError(
            f"compress needs at least {_FEWEST_ROWS} rows, and does better with thousands; "
            f"it got {train.rows}."
        )
    if model.validation_split:
        return model.split(train)
    return train.split(_HELD_OUT, model.spec.train.seed)
