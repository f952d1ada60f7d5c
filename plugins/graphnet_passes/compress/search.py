"""Spends the time limit on cuts and retraining, toward a speed-up or within a drop."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from math import ceil, log, prod
from typing import Any, NamedTuple

import numpy as np

import graphnet as gn
from graphnet_passes.compress.clock import Clock
from graphnet_passes.compress.cuts import Cuts
from graphnet_passes.compress.judge import Judge, Score
from graphnet_passes.compress.options import Options
from graphnet_passes.compress.report import make_report, row_of
from graphnet_passes.compress.retraining import Retraining
from graphnet_passes.compress.student import Student, restored
from graphnet_passes.compress.teacher import Teacher

# Shares of the time limit.
_FOR_A_RANKING, _FOR_JUDGING, _FOR_LESSONS, _FOR_A_ROUND = 0.03, 0.01, 0.005, 0.12
_FOR_THE_CALLER = 0.01  # which reads the data and copies the model, outside the clock
_FOR_RANKINGS = 0.25  # the most, for all of them
_SLOW_ROW = 2e-4  # seconds to predict one. A faster model is small, and the next two do not apply.
_LEAST_COST = 10_000  # about what one ranking, cut and verification take, in predictions
_COST_FOR_INT8 = 18_000  # the limit, in predictions, from which a teacher in int8 saves time
# The fewest and the most.
_RANKED_ROWS, _JUDGED_ROWS, _LESSON_ROWS = (256, 4096), (1000, 20_000), (64, 1024)
_HELD_OUT = 0.1
_FEWEST_ROWS = 10
_QUANTIZED_ROWS = 512, 32  # to calibrate a result on, and a model that is only timed
_INT8_GAIN = 3  # a first guess, which timings correct
_STAGE, _MOST_STAGES = 0.65, 3  # A stage leaves about this share of the time.
_LEAST_FOR_ONE_MEMBER = 2  # A smaller speed-up leaves an ensemble its members.
_MARGIN, _NEAR = 1.04, 1.13  # A cut is taken if its speed-up is between these, times the goal.
_MOST_TIMINGS, _MOST_FAILURES = 6, 3
_FOR_A_MARK, _SECONDS_A_MARK = 0.04, 10  # between checkpoints: a share of the limit, or more


@dataclass
class Notes:
    """With the student's model, all that a resumed run needs."""

    row_seconds: float  # that the original takes to predict one
    channels: dict[str, list[int]] = field(default_factory=dict)  # of the student
    share: float = 1.0  # of the student
    taught: int = 0
    spent: float = 0.0
    cuts: int = 0  # that the student has had
    stages: int = 0  # the cuts that are left to reach `speedup`; 0 until they are planned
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
        self._teacher = teacher = Teacher(model, train)
        if marked := data.bookmark.last():
            self._notes = notes = Notes(**marked[1])
        else:
            timed = teacher.real_rows(_LESSON_ROWS[0])
            [milliseconds] = gn.timing.latencies_ms([(model, timed)], turns=1)
            self._notes = notes = Notes(milliseconds / 1000 / timed.rows)
        if notes.row_seconds > _SLOW_ROW:
            if clock.limit > notes.row_seconds * _COST_FOR_INT8:
                clock.announce("quantizing the original")
                teacher.answer_in_int8()
            elif clock.limit < (least := notes.row_seconds * _LEAST_COST):
                clock.announce(f"but this model needs about {least:.0f} s before any retraining")
        self._student = teacher.student()
        if marked:
            cut = marked[0].rebuild(marked[0].spec, precision=self._student.model.backend.precision)
            self._student, teacher.taught = Student(cut, notes.channels, notes.share), notes.taught
        order = np.random.default_rng(0).permutation(held_out.rows)
        judged = self._affordable(_FOR_JUDGING, _JUDGED_ROWS)
        self._judge = Judge(model, held_out.take(order[:judged]))
        rows = min(self._affordable(_FOR_LESSONS, _LESSON_ROWS), teacher.most_rows)
        batch = self._student.model.spec.train.batch_size
        self._retraining = Retraining(model, teacher, clock, max(rows // batch, 1) * batch)
        if marked:
            clock.spent = self._notes.spent

    def run(self) -> gn.Model:
        goal, asked = self._options.goal
        best = self._to_speedup(asked) if goal == "speedup" else self._within_drop(asked)
        is_unseen = bool(self._data.validation) and self._original.validation_split is None
        facts = {"seconds": round(self._clock.spent), "rows taught": self._teacher.taught}
        best.model.report = make_report(
            self._options, self._original, *best, self._judge, self._notes.rows, facts, is_unseen
        )
        return best.model

    def _to_speedup(self, goal: float) -> Candidate:
        """Cuts in stages, with retraining between. Only the last cut is timed."""
        clock, notes = self._clock, self._notes
        target = min((_INT8_GAIN if self._options.quantize else 1) / goal, 1)
        if not notes.cuts and goal >= _LEAST_FOR_ONE_MEMBER and (member := self._one_member()):
            self._advance(self._retrained(member, clock.limit * _FOR_A_ROUND))
        while not notes.is_cut:
            start, cuts = clock.spent, self._rank()
            if not notes.stages:
                wanted = ceil(log(target / self._student.share) / log(_STAGE))
                affordable = clock.limit * _FOR_RANKINGS / max(clock.spent - start, 1e-6)
                notes.stages = int(np.clip(min(wanted, affordable), 1, _MOST_STAGES))
            notes.stages -= 1
            if notes.stages:
                # The first units go almost for free, so early stages take the larger part.
                part = 2 / (notes.stages + 2)
                share = self._student.share ** (1 - part) * target**part
                student = cuts.after(cuts.steps_to(share))
            else:
                student, notes.is_cut = self._cut_to_speedup(cuts, goal, target), True
            self._student = student  # The old one and the ranking take more memory than retraining.
            del cuts
            self._advance(self._retrained(student, clock.limit * _FOR_A_ROUND * (notes.stages > 0)))
        is_changed = self._student.share < 1
        if is_changed:
            until = clock.limit * (1 - _FOR_THE_CALLER) - notes.reserve
            self._student = self._retraining.run(self._student, until, self._mark_if_due)
        forms = self._candidates(self._student, "retrained" if is_changed else "uncut")
        return _fastest(forms)

    def _cut_to_speedup(self, cuts: Cuts, goal: float, share: float) -> Student:
        """The mildest cut that is timed as fast enough; failing that, as nearly the fastest."""
        clock = self._clock
        tried: dict[int, float] = {}  # The cuts are not kept, since each is a whole model.
        steps = cuts.steps_to(share)
        while len(tried) < _MOST_TIMINGS and steps not in tried:
            clock.announce("timing a cut")
            start = clock.spent
            speedup = tried[steps] = self._speedup_of(cuts.after(steps))
            self._notes.reserve = 1.5 * (clock.spent - start)
            is_enough = max(tried.values()) >= _MARGIN * goal
            spared = clock.limit / 3 if is_enough else self._notes.reserve
            if _MARGIN <= speedup / goal <= _NEAR or clock.left < spared:
                break
            times = {cuts.shares[each]: 1 / speedup for each, speedup in tried.items()}
            steps = cuts.steps_to(_share_for(times, 2 / ((_MARGIN + _NEAR) * goal)))
            if tried.get(steps, 0) > _NEAR * goal:
                steps = max(steps - 1, 0)  # Its last step was a large one.
        fastest = max(tried.values())
        least = next(each for each in (_MARGIN * goal, goal, fastest / _NEAR) if each <= fastest)
        return cuts.after(min(each for each, speedup in tried.items() if speedup >= least))

    def _speedup_of(self, cut: Student) -> float:
        """Times a cut that has not been retrained, and adds it to the report."""
        model, speed = self._timed_forms(cut, _QUANTIZED_ROWS[1], is_final=False)[-1]
        self._notes.rows.append(row_of("cut", model, self._judge.score(model, speed)))
        return speed[0]

    def _within_drop(self, most: float) -> Candidate:
        """Each round halves the time. One that loses too much is undone, and halves the stride."""
        clock, notes = self._clock, self._notes

        def passing(student: Student, stage: str) -> list[Candidate]:
            return [each for each in self._candidates(student, stage) if each.score.drop <= most]

        found = passing(self._student, "resumed") if notes.cuts else []
        cuts, overhead = None, 0.0  # the seconds of a round, but for its retraining
        while notes.failures < _MOST_FAILURES and (clock.left > 1.5 * overhead or not notes.rows):
            start = clock.spent
            if notes.rows or not (cut := self._one_member()):
                cuts = cuts or self._rank()
                if not (steps := cuts.steps_to(self._student.share * 0.5 ** (0.5**notes.failures))):
                    break
                cut = cuts.after(steps)
            begun = clock.spent
            seconds = min(clock.limit * _FOR_A_ROUND, clock.left - notes.reserve)
            student = self._retrained(cut, seconds)
            ended = clock.spent
            passed = passing(student, f"round {notes.cuts + notes.failures + 1}")
            notes.reserve = clock.spent - ended
            overhead = begun - start + notes.reserve
            if passed:
                cuts, found = None, [_fastest([*found, *passed])]
                self._advance(student)
            else:
                notes.failures += 1
                self._mark(self._student)
        found = found or passing(self._student, "uncut")
        best = _fastest(found) if found else None
        if best and best.score.speedup > 1:
            return best
        original = self._original.copy()
        return Candidate(original, self._judge.score(original, (1, self._judge.speed(original)[1])))

    def _one_member(self) -> Student | None:
        """Of an ensemble, the member that answers most like the whole."""
        model = self._student.model
        ends = [node for node in model.spec.nodes if node.op in ("ensemble", "ensemble_mean")]
        if [node.op for node in ends] != ["ensemble", "ensemble_mean"] or self._options.nodes:
            return None
        rows = self._teacher.real_rows(_RANKED_ROWS[1])
        member = model.apply("keep_members", rows, progress=False)
        return Student(member, {}, member.costs.flops / model.costs.flops)

    def _affordable(self, share: float, bounds: tuple[int, int]) -> int:
        """How many rows the original predicts in a share of the time limit."""
        return int(np.clip(self._clock.limit * share / self._notes.row_seconds, *bounds))

    def _rank(self) -> Cuts:
        self._clock.announce("ranking")
        share = _FOR_A_RANKING / _ranking_cost(self._student.model) / self._student.share
        sample = self._teacher.lessons(self._affordable(share, _RANKED_ROWS))
        timed_rows = self._judge.timed.rows
        return Cuts(self._student, sample, self._chosen, timed_rows, self._options.quantize)

    def _retrained(self, student: Student, seconds: float) -> Student:
        return self._retraining.run(student, self._clock.spent + min(seconds, self._clock.left))

    def _timed_forms(
        self, student: Student, rows: int, is_final: bool = True
    ) -> list[tuple[gn.Model, tuple[float, float]]]:
        """The student in floats, and in int8 if that is faster. Each comes with its speed."""
        model = restored(student.model, self._original)
        forms = []
        if self._options.quantize:
            sample = self._teacher.real_rows(2 * rows)
            with suppress(gn.SpecError):  # It has no weight that is large enough.
                in_int8 = model.apply("quantize", sample, progress=False, rows=rows)
                forms.append((in_int8, self._judge.speed(in_int8)))
        if forms and not is_final and self._notes.row_seconds > _SLOW_ROW:
            return forms  # Compiling and timing a large model's floats would only cost time.
        speed = self._judge.speed(model)
        return [(model, speed), *(form for form in forms if form[1] > speed)]

    def _candidates(self, student: Student, stage: str) -> list[Candidate]:
        self._clock.announce("quantizing and verifying")
        forms = self._timed_forms(student, _QUANTIZED_ROWS[0])
        found = [Candidate(model, self._judge.score(model, speed)) for model, speed in forms]
        self._notes.rows += [row_of(stage, *each) for each in found]
        return found

    def _advance(self, student: Student) -> None:
        self._student = student
        self._notes.cuts += 1
        self._mark(student)

    def _mark(self, student: Student) -> None:
        notes = self._notes
        notes.channels, notes.share = student.channels, student.share
        notes.spent, notes.taught = self._clock.spent, self._teacher.taught
        self._data.bookmark.mark(notes.cuts + notes.failures, student.model, asdict(notes))

    def _mark_if_due(self, present: Callable[[], Student]) -> None:
        interval = max(self._clock.limit * _FOR_A_MARK, _SECONDS_A_MARK)
        if self._clock.spent >= self._notes.spent + interval:
            self._mark(present())


def _fastest(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda each: each.score.speedup)


def _ranking_cost(model: gn.Model) -> float:
    """Of a row, in predictions: one forward, one in reverse, and the covariances of the inputs."""
    shapes = [use.shape for use in model.weight_uses]
    return 2 + sum(g * k * k for g, k, _ in shapes) / max(sum(map(prod, shapes)), 1)


def _share_for(times: dict[float, float], wanted: float) -> float:
    """Time is taken as linear in its estimate, through the two nearest timings."""
    share, *others = sorted(times, key=lambda each: abs(times[each] - wanted))
    proportional = slope = times[share] / share
    if others:
        slope = (times[share] - times[others[0]]) / (share - others[0] or 1)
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
