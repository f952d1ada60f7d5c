"""Rank, cut, retrain, repeat."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import graphnet as gn
from graphnet_passes.obd.budget import Budget, flops_for_speedup
from graphnet_passes.obd.dead_units import Compaction
from graphnet_passes.obd.level import Level, Method, Ranking
from graphnet_passes.obd.options import BUDGETS, Options
from graphnet_passes.obd.ranking import Ranker
from graphnet_passes.obd.recipe import Recipe
from graphnet_passes.obd.report import Reporter, Round, watched_metrics
from graphnet_passes.obd.retraining import Retraining
from graphnet_passes.obd.schedule import Effort, Plan, Schedule, Search
from graphnet_passes.obd.structured import Features, Units
from graphnet_passes.obd.weights import Weights

_LEVELS: dict[str, type[Level]] = {"weight": Weights, "unit": Units, "feature": Features}
_LIKELY_SHARE = 0.1  # what a search under max_drop is expected to leave


@dataclass(frozen=True)
class State:
    """All that one round hands to the next."""

    student: gn.Model
    level: Level
    compaction: Compaction  # of a student that trains without its dead units
    rounds: tuple[Round, ...]  # round 0 is the model as it came

    def notes(self) -> dict[str, Any]:
        """All but the student, for a checkpoint."""
        return {
            "level": vars(self.level),
            "indices": self.compaction.indices,
            "rounds": self.rounds,
        }


class Pruning:
    """Runs the rounds. All that changes from one to the next is in a `State`.

    A new `Pruning` therefore resumes a saved `State` with the same result. The constructor raises
    an error if the goal cannot be met. With `dry_run` it only checks, on an untrained model too.
    """

    def __init__(
        self,
        options: Options,
        model: gn.Model,
        data: gn.Examples,
        dry_run: bool = False,
        timed_flops: int | None = None,
    ):
        """`timed_flops` are those of the run that is being resumed."""
        self._options, self._original, self._train = options, model, data.require()
        self._goal, self._asked = options.goal
        if self._goal == "speedup":  # Trial cuts will tell how many operations that leaves.
            self._goal, self._asked = "max_flops", timed_flops or model.costs.flops
        self._dry_run = dry_run
        if self._goal == "max_drop":
            _require_metric(options, model, data.validation)
        self._level = _LEVELS[options.level].of(model, options.nodes, self._goal)
        self._present = _count(self._level, model)
        self._ranker = Ranker(options.criterion, model)
        self._sample = self._ranker.sample(self._train, 0)
        self._judged = data.validation or self._sample
        self._retraining = Retraining(model, self._train, teaches=options.retrain_epochs != 0)
        scores = self._first_ranking.scores() if options.level == "feature" else {}
        self._reporter = Reporter(options, model, self._level, scores, data, self._sample)

        if options.speedup and not (timed_flops or dry_run):
            rows = gn.timing.timed_rows(model, self._sample)
            self._asked = flops_for_speedup(
                model, self._first_ranking, self._present, rows, options.speedup
            )
        self.timed_flops = int(self._asked) if options.speedup else None
        self._share_left = self._first_share()
        self._recipe = Recipe(model, self._train.rows, self._share_left, options.level == "weight")
        self.plan = self._plan()
        if self._goal in BUDGETS:
            budget = self._budget(self.plan.effort.rounds, Compaction())
            budget.require_within_reach(self._first_ranking)

    def start(self) -> State:
        """The state before the first cut."""
        metrics = self._original.evaluate(self._judged, metrics=self._options.metrics)
        student = self._retraining.student(self._recipe, self._sample)
        first = Round(self._present, None, None, metrics)
        return State(student, self._level, Compaction(), (first,))

    def restore(self, student: gn.Model, notes: dict[str, Any]) -> State:
        """The state that a checkpoint holds."""
        rounds = tuple(Round(*each) for each in notes["rounds"])
        level = type(self._level)(**notes["level"])
        return State(student, level, Compaction(notes["indices"]), rounds)

    def next_round(self, state: State) -> State:
        """Ranks, cuts and retrains once. It may change the student of `state` in place."""
        student, compaction, number = state.student, state.compaction, len(state.rounds)
        if isinstance(self.plan, Search):  # Its rounds may be undone.
            student = student.copy()

        sample = self._ranker.sample(self._retraining.data, number)
        ranking = self._ranker.rank(student, state.level, state.level.narrow(sample), number)
        present, planned = _count(state.level, student), self.plan.effort.rounds
        end = partial(self._final_count, ranking, present, planned, compaction)
        before = student.evaluate(state.level.narrow(sample), metrics=())["loss"]
        student, level, predicted = ranking.cut(self.plan.keep(state.rounds, end))
        rise = student.evaluate(level.narrow(sample), metrics=())["loss"] - before

        if steps := self.plan.steps(number):
            if self._recipe.is_sparse:
                student, compaction = compaction.shrink(student)
            data, sample = level.narrow(self._retraining.data), level.narrow(sample)
            student = self._retraining.train(student, data, steps, sample, before + rise)
        metrics = self._retraining.evaluate(
            student, level.narrow(self._judged), self._options.metrics
        )
        undone = not self.plan.accepts(state.rounds[0].metrics, metrics)
        rounds = (*state.rounds, Round(_count(level, student), predicted, rise, metrics, undone))
        if undone:
            return replace(state, rounds=rounds)
        return State(student, level, compaction, rounds)

    def finish(self, state: State) -> gn.Model:
        """The pruned model, with its report."""
        model = self._as_result(state.compaction, state.student)
        saliency = self._ranker.saliencies(model, state.level.narrow(self._sample), 0)
        self._reporter.attach(model, state.level, state.rounds, saliency)
        return model

    def _as_result(self, compaction: Compaction, student: gn.Model) -> gn.Model:
        """The student as the user gets it: with the original's settings, and its dead units."""
        if self._options.level == "weight":
            return compaction.expand(student, self._original)
        return self._retraining.with_original_settings(student)

    def _plan(self) -> Plan:
        options, epoch_steps = self._options, self._recipe.epoch_steps
        if self._goal == "max_drop":
            rounds, steps = Effort.for_search(options.rounds, epoch_steps)
        else:
            rounds, steps = Effort.for_cut(self._recipe.halvings, epoch_steps)
        if options.retrain_epochs is not None:
            steps = options.retrain_epochs * epoch_steps
        if self._goal == "max_drop":
            return Search(Effort(rounds, steps), self._asked, options.metric)
        removed = self._present - round(self._present * self._share_left)
        return Schedule(Effort(min((options.rounds or rounds) if steps else 1, removed), steps))

    def _first_share(self) -> float:
        """The share that will be left, as far as is known at the start."""
        if self._goal == "max_drop":
            return _LIKELY_SHARE
        if self._goal == "remove":
            return self._kept_by_share / self._present
        return (
            self._final_count(self._first_ranking, self._present, 1, Compaction(), False)
            / self._present
        )

    def _final_count(
        self, ranking: Ranking, present: int, rounds: int, compaction: Compaction, exact: bool
    ) -> int:
        """How many the goal allows in the end. Under a budget, that depends on the ranking."""
        if self._goal == "remove":
            return self._kept_by_share
        return self._budget(rounds, compaction).most_that_fit(ranking, present, exact)

    def _budget(self, rounds: int, compaction: Compaction) -> Budget:
        reserved = self._reporter.most_bytes(rounds) if self._goal == "max_bytes" else 0
        return Budget(self._goal, self._asked, partial(self._as_result, compaction), reserved)

    @property
    def _kept_by_share(self) -> int:
        return max(round(self._present * (1 - self._asked)), 1)

    @cached_property
    def _first_ranking(self) -> Ranking:
        model = self._original
        if self._dry_run:
            zeros = {name: np.zeros(model.layers.arrays[name].dims) for name in model.prunable}
            return self._level.rank(model, zeros, None, Method.ORDER)
        return self._ranker.rank(model, self._level, self._sample, 0)


def _require_metric(options: Options, model: gn.Model, validation: gn.Dataset | None) -> None:
    """Raises a DataError unless `max_drop` has a validation metric to watch."""
    if not validation:
        raise gn.DataError(
            "max_drop needs validation data that the model has not been trained on: pass "
            "validation=(x, y), or on the command line --validation."
        )
    found = model.evaluate(validation, metrics=options.metrics)
    if not watched_metrics(found, options.metric):
        undefined = [found.undefined[x] for x in watched_metrics(found.undefined, options.metric)]
        raise gn.DataError(
            f"max_drop cannot watch {options.metric or 'accuracy or r2'} on the validation data, "
            f"since {next(iter(undefined), 'this model has no such metric')}. Name a `metric`."
        )


def _count(level: Level, model: gn.Model) -> int:
    return sum(level.present(model).values())
