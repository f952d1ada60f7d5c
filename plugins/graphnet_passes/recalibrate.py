"""Sets the running statistics of batch norms from a whole data set."""

import graphnet as gn
from graphnet_passes.progress import with_progress
from graphnet_passes.statistics import moments_of
from graphnet_passes.structure import select_ops


@gn.register("recalibrate_batch_norm")
class RecalibrateBatchNorm(gn.Pass):
    """Gives each batch norm the mean and variance of what it reads at inference."""

    needs_targets = False

    def edit_model(self, model: gn.Model, data: gn.Examples) -> gn.Model:
        train, graph = data.require(), model.layers
        norms = [
            norm
            for norm in select_ops(graph, self.nodes, ["batch_norm"])
            if not norm.frozen and not norm.share
        ]
        # One at a time, since what a norm reads depends on the statistics of those before it.
        for norm in with_progress(norms, "recalibrate", data):
            [moments] = moments_of(model, train, norm.inputs).values()
            statistics = {"running_mean": moments.mean, "running_var": moments.variance}
            model.set_weights({f"{norm.name}.{key}": value for key, value in statistics.items()})
        summary = {"norms": [norm.name for norm in norms], "rows": train.rows}
        model.report = gn.Report(title="Recalibrated batch norms", summary=summary)
        return model
