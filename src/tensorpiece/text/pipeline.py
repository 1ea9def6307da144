"""The reference's text stages in order: raw added tokens, normalizer, normalized added tokens, model."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tensorpiece.graph import branch
from tensorpiece.kernels import patterns
from tensorpiece.kernels.character_table import CharacterTable
from tensorpiece.rows import Rows, spans
from tensorpiece.spec import Spec
from tensorpiece.text.added_tokens import AddedTokens
from tensorpiece.text.marks import ClusterComposer, MarkSorter
from tensorpiece.text.offsets import Offsets
from tensorpiece.text.tokens import Request, Rewritten, Tokenize, trace_back
from tensorpiece.text.unigram import UnigramModel
from tensorpiece.text.wordpiece import WordPieceModel


@functools.cache
def _repair_table() -> CharacterTable:
    """Changes nothing but invalid UTF-8."""
    return CharacterTable({})


class Pipeline:
    """Each stage prepares its texts, has the later stages tokenize them, and maps their positions back."""

    def __init__(self, spec: Spec) -> None:
        normalization = spec.normalizer.characters.table()
        raw = [token for token in spec.added_tokens if not token.normalized]
        normalized = [token for token in spec.added_tokens if token.normalized]
        self._model: WordPieceModel | UnigramModel
        if spec.wordpiece:
            self._model = WordPieceModel(spec, spec.wordpiece)
        elif spec.unigram:
            self._model = UnigramModel(spec, spec.unigram)
        self.uses_all_cores = self._model.uses_all_cores
        self._replaced = spec.normalizer.characters.replaced
        self._repair = _repair_table()
        self._offsets = Offsets(spec)
        self._raw_tokens = AddedTokens(spec, raw, self._repair) if raw else None
        self._normalized_tokens = AddedTokens(spec, normalized, None) if normalized else None
        # With nothing to find in the normalized text, one pass does the work of both tables.
        self._normalizer = CharacterTable(normalization) if normalized else None
        self._model_table = self._model.table_after({} if normalized else normalization)

        self._marks: MarkSorter | ClusterComposer | None = None
        self._marks_change_ids = False
        self.marks_change_matches = False
        if spec.normalizer.clusters:
            self._marks = ClusterComposer(spec.normalizer.clusters, normalization)
            self._marks_change_ids = True
        elif spec.normalizer.mark_order:
            self._marks = MarkSorter(spec.normalizer.mark_order, normalization)
            is_free_of_marks = self._marks.surviving_marks.isdisjoint
            # A word with a mark that no token has is unknown in any order.
            self._marks_change_ids = not is_free_of_marks("".join(filter(None, spec.spellings())))
            self.marks_change_matches = not all(is_free_of_marks(token.pattern) for token in normalized)

    def __call__(self, texts: tf.Tensor, split_special_tokens: bool, words: bool, offset_unit: str | None) -> Rows:
        """Tokens with `ids`, and on request `opens_word` and `offsets`."""
        request = Request(split_special_tokens, words, offsets=offset_unit is not None)
        if offset_unit is None:
            return self._tokenize(texts, request)
        repaired = Rewritten(*self._repair.apply_with_sources(texts))
        tokens = self._tokenize(repaired.texts, request)
        fields = request._replace(offsets=False).pick(tokens.fields)
        offsets = tf.reshape(self._offsets(tokens, repaired, offset_unit), [-1, 2])
        return Rows(fields | {"offsets": offsets}, tokens.splits)

    def most_characters(self, text: str) -> int:
        """An upper bound on the characters other than spaces that any part of `text` normalizes to."""
        return sum(len(self._replaced.get(char, char)) for char in text)

    def may_have_added_tokens(self, texts: tf.Tensor) -> tf.Tensor:
        """For each text, false only if it has none."""
        hints = [patterns.found_in(texts, self._raw_tokens.hint)] if self._raw_tokens else []
        if self._normalized_tokens and self._normalizer:
            hints.append(patterns.found_in(self._normalizer.apply(texts), self._normalized_tokens.hint))
            if self._marks:
                hints.append(patterns.found_in(self._repair.apply(texts), self._marks.hint))
        return tf.reduce_any([tf.zeros_like(texts, tf.bool), *hints], axis=0)

    def _tokenize(self, texts: tf.Tensor, request: Request) -> Rows:
        marks_matter = self._marks_change_ids or request.offsets
        stages: list[tuple[object, Callable[..., Rows]]] = [
            (self._raw_tokens, AddedTokens.tokenize),
            (self._marks if marks_matter else None, self._through_marks),
            (self._normalizer, _through_table),
            (self._normalized_tokens, AddedTokens.tokenize),
            (self._model_table, _through_table),
        ]
        tokenize: Tokenize = functools.partial(self._model, request=request)
        for stage, run in reversed(stages):
            if stage is not None:
                tokenize = functools.partial(run, stage, request=request, tokenize_rest=tokenize)
        return tokenize(texts)

    def _through_marks(
        self, marks: MarkSorter | ClusterComposer, texts: tf.Tensor, request: Request, tokenize_rest: Tokenize
    ) -> Rows:
        def rewrite() -> tf.Tensor:
            repaired = self._repair.apply(texts)
            return tf.cond(patterns.found_in_any(repaired, marks.hint), lambda: marks(repaired).texts, lambda: repaired)

        if not request.offsets:
            return tokenize_rest(branch(patterns.found_in_any(texts, marks.raw_hint), rewrite, lambda: texts))
        # For offsets, the texts have been repaired already.
        lengths = tf.strings.length(texts)
        rewritten = branch(
            patterns.found_in_any(texts, marks.hint),
            lambda: marks(texts),
            lambda: Rewritten(texts, *spans(tf.zeros_like(lengths), lengths)),
        )
        return trace_back(tokenize_rest(rewritten.texts), rewritten)


def _through_table(table: CharacterTable, texts: tf.Tensor, request: Request, tokenize_rest: Tokenize) -> Rows:
    if not request.offsets:
        return tokenize_rest(table.apply(texts))
    rewritten = Rewritten(*table.apply_with_sources(texts))
    return trace_back(tokenize_rest(rewritten.texts), rewritten)
