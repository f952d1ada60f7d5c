"""PyTorch on the GPU, with a whole step replayed as one CUDA graph, and TF32 off."""

import torch

from .with_torch import Eager

torch.set_default_device("cuda")
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

WARM_UP_STEPS = 3  # They are real steps, so that the losses can be compared from the first on.


class Graphed(Eager):
    def __init__(self, workload, weights):
        super().__init__(workload, weights)
        if "capturable" in self.optimizer.defaults:
            self.optimizer.param_groups[0]["capturable"] = True
        self.steps, self.graph = 0, torch.cuda.CUDAGraph()

    def update(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        if self.max_norm:
            self.clip()
        self.optimizer.step()
        return loss.detach()

    def step(self, x, y):
        self.steps += 1
        if self.steps <= WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):  # as capture requires of a warm-up
                return self.update(x, y).item()
        if self.steps == WARM_UP_STEPS + 1:
            self.x, self.y = x.clone(), y.clone()
            with torch.cuda.graph(self.graph):
                self.last_loss = self.update(self.x, self.y)
        self.x.copy_(x)
        self.y.copy_(y)
        self.graph.replay()
        return self.last_loss

    def epoch(self, x, y):
        batches = [(x.cuda(), y.cuda()) for x, y in self.batches(x, y)]

        def run():
            for batch in batches:
                loss = self.step(*batch)
            return [float(loss)]  # It waits only once, so that launches can run ahead.

        return run
