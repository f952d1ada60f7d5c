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
_LIKELY_SHARE = 0.1  # what a search is expected to leave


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
    """What stays the same through a run. It follows from the options, the model and the data.

    So a new one that is given a saved `State` goes on to the same bits. Making one refuses what
    cannot succeed. With `dry_run` that is all it is for, and the model need not be trained.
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
        if self._goal == "max_drop" and not data.validation:
            raise gn.DataError(
                "max_drop needs validation data that the model has not been trained on: pass "
                "validation=(x, y), or on the command line --validation."
            )
        if self._goal == "max_drop" and data.validation:
            _require_metric(options, model.evaluate(data.validation, metrics=options.metrics))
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
            self._budget(self.plan.effort.rounds, Compaction()).require_within_reach(
                self._first_ranking
            )

    def start(self) -> State:
        metrics = self._original.evaluate(self._judged, metrics=self._options.metrics)
        student = self._retraining.student(self._recipe, self._sample)
        return State(
            student, self._level, Compaction(), (Round(self._present, None, None, metrics),)
        )

    def restore(self, student: gn.Model, notes: dict[str, Any]) -> State:
        rounds = tuple(Round(*each) for each in notes["rounds"])
        level = type(self._level)(**notes["level"])
        return State(student, level, Compaction(notes.get("indices", {})), rounds)

    def next_round(self, state: State) -> State:
        """Uses up `state`, whose student it may change."""
        student, compaction, number = state.student, state.compaction, len(state.rounds)
        if isinstance(self.plan, Search):  # Its rounds may be undone.
            student = student.copy()

        sample = self._ranker.sample(self._retraining.data, number)
        ranking = self._ranker.rank(student, state.level, state.level.narrow(sample), number)
        end = partial(
            self._end, ranking, _count(state.level, student), self.plan.effort.rounds, compaction
        )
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
        return (
            replace(state, rounds=rounds) if undone else State(student, level, compaction, rounds)
        )

    def finish(self, state: State) -> gn.Model:
        """The pruned model, with its report."""
        model = self._as_result(state.compaction, state.student)
        saliency = self._ranker.saliencies(model, state.level.narrow(self._sample), 0)
        self._reporter.attach(model, state.level, state.rounds, saliency)
        return model

    def _as_result(self, compaction: Compaction, student: gn.Model) -> gn.Model:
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
        return self._end(self._first_ranking, self._present, 1, Compaction(), False) / self._present

    def _end(
        self, ranking: Ranking, present: int, rounds: int, compaction: Compaction, exact: bool
    ) -> int:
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


def _require_metric(options: Options, found: gn.Metrics) -> None:
    if not watched_metrics(found, options.metric):
        undefined = [found.undefined[x] for x in watched_metrics(found.undefined, options.metric)]
        raise gn.DataError(
            f"max_drop cannot watch {options.metric or 'accuracy or r2'} on the validation data, "
            f"since {next(iter(undefined), 'this model has no such metric')}. Name a `metric`."
        )


def _count(level: Level, model: gn.Model) -> int:
    return sum(level.present(model).values())
