"""How far the effect of cutting a text reaches, as the components of its tokenizer declare it."""

import tensorflow as tf

from tensorpiece.tokenizer.kernels import patterns
from tensorpiece.tokenizer.portable.pipeline import PortablePipeline
from tensorpiece.tokenizer.spec import Spec, from_ranges
from tensorpiece.tokenizer.text.pipeline import Pipeline
from tensorpiece.tokenizer.text.pre_tokenizers.byte_level import ByteLevel
from tensorpiece.tokenizer.text.steps import RareRewriter, Texts

# The split word, the remains of a split character, cluster or contraction, and the neighbour of a `single_word` token.
_SPOILED_WORDS = 8
_LONG_SPACE = 16


class Reach:
    """A cut on one of `sides` changes at most `words` words, unless `is_in_doubt`."""

    def __init__(self, spec: Spec, pipeline: Pipeline | PortablePipeline) -> None:
        self._pipeline = pipeline
        raw = [token.pattern for token in spec.added_tokens if not token.normalized]
        normalized = [token.pattern for token in spec.added_tokens if token.normalized]
        # Each character of normalized text makes at most one word.
        self.words = _SPOILED_WORDS + max(map(len, normalized), default=0)
        self.words += max((len(spec.longest_form(pattern)) for pattern in raw), default=0)
        self.words += sum(len(spec.longest_form(text)) for n in spec.normalizers if (text := n.spoiled_by_cut()))
        # Matches that can overlap make a chain, which a cut on the left could shift from end to end.
        self._matches_can_chain = patterns.can_overlap(raw) or patterns.can_overlap(normalized)

        components = (*spec.normalizers, *spec.pre_tokenizers)
        self.sides = {side for side in ("left", "right") if all(part.can_prove_cut(side) for part in components)}
        rare_steps = [step for step in pipeline.steps if isinstance(step, RareRewriter)]
        marks_change_matches = any(not step.marks.isdisjoint("".join(normalized)) for step in rare_steps)
        splits_bytes = any(isinstance(part, ByteLevel) for part in spec.pre_tokenizers[:-1])
        marks_segments = isinstance(pipeline, Pipeline) and pipeline.model.marks_segments
        if marks_change_matches or splits_bytes or not (spec.pre_tokenizers or marks_segments):
            self.sides = set()
        # `is_in_doubt` needs the kernels to look for such matches.
        if self._matches_can_chain and isinstance(pipeline, PortablePipeline):
            self.sides.discard("left")
        self._long_space: str | None = None
        if any(t.lstrip or t.rstrip for t in spec.added_tokens) or any(n.strips_whitespace for n in spec.normalizers):
            self._allow_for_stripping(spec, normalized)

    def _allow_for_stripping(self, spec: Spec, normalized: list[str]) -> None:
        """What lies beyond a cut can take any amount of white space. That is harmless where it makes no words."""
        spaces = frozenset(map(chr, from_ranges(spec.whitespace)))
        changes = [(chr(code), text) for normalizer in spec.normalizers for code, text in normalizer.table().items()]
        stays_blank = all(spaces.issuperset(text) for char, text in changes if char in spaces)
        is_dropped = any(part.drops_whitespace for part in spec.pre_tokenizers[:1])
        if stays_blank and is_dropped and not any(map(spaces.issuperset, normalized)):
            return
        if all((char in spaces) == spaces.issuperset(text) and len(text) > 0 for char, text in changes):
            self._long_space = f"{patterns.any_of(spec.whitespace)}{{{_LONG_SPACE}}}"
            self.words += len(spec.longest_form(" " * _LONG_SPACE))
        else:
            self.sides = set()

    def is_in_doubt(self, parts: tf.Tensor, side: str) -> tf.Tensor:
        """For each cut text, whether it has something that could carry the effect further."""
        doubts = [tf.zeros_like(parts, tf.bool)]
        if self._long_space:
            doubts.append(patterns.found_in(parts, self._long_space))
        if side == "left" and self._matches_can_chain:
            doubts += self._may_have_added_tokens(parts)
        return tf.reduce_any(doubts, axis=0) if doubts[1:] else doubts[0]

    def _may_have_added_tokens(self, texts: tf.Tensor) -> list[tf.Tensor]:
        assert isinstance(self._pipeline, Pipeline)
        raw = self._pipeline.raw_tokens
        normalized = self._pipeline.normalized_tokens
        hints = [patterns.found_in(texts, raw.hint)] if raw else []
        if normalized:
            for step in self._pipeline.steps[bool(raw) : self._pipeline.steps.index(normalized)]:
                texts = step.rewrite(Texts(texts), with_sources=False).texts  # type: ignore[attr-defined]
            hints.append(patterns.found_in(texts, normalized.hint))
        return hints
