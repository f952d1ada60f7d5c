"""The forward kernel, with its running softmax, and the reverse one."""

from math import inf

from graphnet.codegen.llvm.attention.blocks import BLOCK, Block, BlockWriter, padded
from graphnet.codegen.llvm.code import BOOL, Value
from graphnet.codegen.llvm.kernel import Setting
from graphnet.codegen.llvm.polynomials import exp_of_negative
from graphnet.schedule.attention import AttentionNest


class Forward(BlockWriter):
    def __init__(self, nest: AttentionNest, setting: Setting):
        super().__init__(nest, setting)
        self.sums = self.panel(nest.value_size)

    def attend(self) -> None:
        code, vector, size = self.code, self.vector, self.nest.value_size
        with code.when(self.block.is_own):
            self.start_block()
            start = [code.constant(vector, -inf), code.constant(vector, 0)]
            with code.loop(0, stop := self.visible_keys, BLOCK, start) as loop:
                loop.carried = self._add_keys(self.block_at(loop.index, stop), *loop.carried)
            peak, total = loop.carried
            inverse = code.constant(vector, 1) / total.equals(0).select(1, total)
            self._scale_sums(inverse)
            if "result" in self.strides:
                self.store_panel(self.sums, "result", size)
            if "statistics" in self.strides:
                self.line(self.pair, 0).store(_finite(peak))
                self.line(self.pair, 1).store(inverse)
                self.store_panel(self.pair, "statistics", 2)

    def _add_keys(self, keys: Block, old_peak: Value, old_total: Value) -> list[Value]:
        """One step of the running softmax. If the maximum rises, the sums so far are rescaled."""
        code, vector = self.code, self.vector
        self.score(keys)
        with code.loop(0, keys.size, carried=[old_peak]) as key:
            scores, [peak] = self.line(self.scores, key.index).load(vector), key.carried
            key.carried = [(scores > peak).select(scores, peak)]
        [peak] = key.carried
        shift = _finite(peak)
        with code.loop(0, keys.size, carried=[code.constant(vector, 0)]) as key:
            line = self.line(self.scores, key.index)
            powers = exp_of_negative(line.load(vector) - shift)
            [kept] = self.with_dropout(keys.first + key.index, powers)
            line.store(kept)
            key.carried = [key.carried[0] + powers]
        shrink, resumes = exp_of_negative(old_peak - shift), keys.first > 0
        with code.when(resumes):
            self._scale_sums(shrink)
        values = self.from_line(self.values, keys.first)
        self.multiply(values.T, self.scores, self.sums, self.nest.value_size, keys.size, resumes)
        return [peak, old_total * shrink + key.carried[0]]

    def _scale_sums(self, factor: Value) -> None:
        with self.lines(self.sums, self.nest.value_size) as (_, line):
            line.store(line.load(self.vector) * factor)


class Reverse(BlockWriter):
    def __init__(self, nest: AttentionNest, setting: Setting):
        super().__init__(nest, setting)
        self.by_scores, self.by_queries = self.panel(BLOCK), self.panel(nest.size)
        self.gradients, self.results = self.panel(nest.value_size), self.panel(nest.value_size)
        # The block's queries and gradients again, not transposed.
        self.query_lines, self.gradient_lines = (
            self.panel(size)._replace(pitch=padded(size)) for size in (nest.size, nest.value_size)
        )

    def start_task(self, key_head: Value) -> None:
        super().start_task(key_head)
        self.by_keys = self.keys._replace(start=self.after_keys(self.values))
        self.by_values = self.values._replace(start=self.after_keys(self.by_keys))
        for sums in (self.by_keys, self.by_values):
            with self.lines(sums, self.key_count) as (_, line):
                line.store(self.code.constant(self.real.wide(sums.pitch), 0))

    def attend(self) -> None:
        code, nest, vector, block = self.code, self.nest, self.vector, self.block
        self.start_block()
        self.load_panel(self.of_block("gradient"), self.gradients, nest.value_size)
        self.load_panel(self.of_block("result"), self.results, nest.value_size)
        self.load_panel(self.of_block("statistics"), self.pair, 2)
        self.copy(self.of_block("query"), self.query_lines, block.size, nest.size)
        self.copy(self.of_block("gradient"), self.gradient_lines, block.size, nest.value_size)
        with code.loop(0, nest.value_size, carried=[code.constant(vector, 0)]) as element:
            a, b = (
                self.line(x, element.index).load(vector) for x in (self.gradients, self.results)
            )
            element.carried = [a.intrinsic("fmuladd", b, *element.carried)]
        with self.blocks(self.visible_keys) as keys, code.when(block.is_own | keys.is_own):
            self._add_keys(keys, mean=element.carried[0])
        if "query_gradient" in self.strides:
            with code.when(block.is_own):
                self.store_panel(self.by_queries, "query_gradient", nest.size)

    def _add_keys(self, keys: Block, mean: Value) -> None:
        """Adds one block of keys to the gradients.

        For each query, `mean` is the gradient of its attention weights, averaged under those
        weights.
        """
        code, nest, vector, block = self.code, self.nest, self.vector, self.block
        self.score(keys)
        values = self.from_line(self.values, keys.first)
        self.multiply(values, self.gradients, self.by_scores, keys.size, nest.value_size)
        peak, inverse = (self.line(self.pair, n).load(vector) for n in range(2))
        with self.lines(self.scores, keys.size) as (number, line):
            other = self.line(self.by_scores, number)
            weights = exp_of_negative(line.load(vector) - peak) * inverse
            kept, by_weights = self.with_dropout(keys.first + number, weights, other.load(vector))
            line.store(kept)
            other.store(weights * (by_weights - mean))
        with code.when(keys.is_own):
            for role, pairs, lines, sums in [
                ("value_gradient", self.scores, self.gradient_lines, self.by_values),
                ("key_gradient", self.by_scores, self.query_lines, self.by_keys),
            ]:
                if role in self.strides:
                    sums, adds = self.from_line(sums, keys.first), code.constant(BOOL, True)
                    self.multiply(pairs, lines, sums, keys.size, block.size, adds)
        if "query_gradient" in self.strides:
            with code.when(block.is_own):
                scaled, resumes = self.from_line(self.keys, keys.first).T, keys.first > 0
                self.multiply(
                    scaled, self.by_scores, self.by_queries, nest.size, keys.size, resumes
                )

    def end_task(self, key_head: Value) -> None:
        nest = self.nest
        with self.blocks(self.key_count) as keys, self.code.when(keys.is_own):
            for role, sums, size, factor in [
                ("key_gradient", self.by_keys, nest.size, nest.scale),
                ("value_gradient", self.by_values, nest.value_size, 1),
            ]:
                if role in self.strides:
                    to = self.given(role, key_head, keys.first)
                    self.copy(self.from_line(sums, keys.first), to, keys.size, size, factor)


def _finite(peak: Value) -> Value:
    """Replaces a maximum of -inf by 0, so that a query that sees no key gets weights of 0."""
    return peak.equals(-inf).select(0, peak)
