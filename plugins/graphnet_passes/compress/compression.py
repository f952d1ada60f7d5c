"""The `compress` pass, and `graphnet compress`."""

from collections.abc import Callable
from pathlib import Path

from pydantic import Field

import graphnet as gn
from graphnet_passes.compress.clock import running_clock
from graphnet_passes.compress.options import Options
from graphnet_passes.compress.search import Search


@gn.register("compress")
class Compress(Options):
    """Removes units, heads and blocks, retrains toward the original's outputs, and quantizes."""

    needs_targets = False
    outcome = "compressed"

    def check_model(self, model: gn.Model, data: gn.Examples) -> None:
        model.layers.select(self.nodes)

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        self.check_model(model, data)
        with running_clock(self.time_limit, model.backend.ranks, data.progress) as clock:
            return Search(self, model, data, clock).run()


@gn.register("compress")
class CompressCommand(gn.Command):
    """Make a model several times faster and smaller, and save it. DATA needs no labels."""

    applies = "compress"
    logs_progress = True

    report: Path | None = Field(
        None, description="Also write an HTML page, with the curve of accuracy against speed."
    )

    def outputs(self) -> list[Path]:
        return [self.report] if self.report else []

    def finish(self, result: gn.Model, apply: Callable[..., gn.Model]) -> None:
        if self.report:
            gn.write_pass_report(self.report, result)
