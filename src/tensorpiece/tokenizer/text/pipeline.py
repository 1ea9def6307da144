"""The text stages in order: raw added tokens, normalizers, normalized added tokens, pre-tokenizers, model."""

import tensorflow as tf

from tensorpiece.common.rows import Rows, gather, row_ids, select
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.added_tokens import AddedTokens
from tensorpiece.tokenizer.text.offsets import Offsets
from tensorpiece.tokenizer.text.steps import (
    ByTable,
    RareRewriter,
    Step,
    Table,
    Texts,
    WordTokenizer,
    compiled,
    fused,
    repair_table,
    steps_of,
)
from tensorpiece.tokenizer.text.tokens import NO_TOKEN, OPENS_SEGMENT, Rewritten, Wanted


class Pipeline:
    def __init__(self, spec: Spec) -> None:
        self.model: WordTokenizer = spec.model.tokenizer(spec)
        self._offsets = Offsets(spec)
        raw = [token for token in spec.added_tokens if not token.normalized]
        normalized = [token for token in spec.added_tokens if token.normalized]
        normalizing = steps_of(spec.normalizers)
        match normalizing:
            case [RareRewriter() as sorter, dict()] if self.model.ignores_unknown_marks and sorter.only_moves_marks:
                sorter.changes_ids = not sorter.marks.isdisjoint("".join(filter(None, spec.spellings())))
            case [RareRewriter(), *_]:
                pass
            case _:
                normalizing.insert(0, {})  # Any table repairs invalid UTF-8, which no other step can take.

        # Whether a text's first character is still at its start when a step asks which text is the first.
        self._keeps_first_character = not spec.normalizers and len(spec.pre_tokenizers) == 1
        self.raw_tokens = AddedTokens(spec, raw, repair_table()) if raw else None
        self.normalized_tokens = AddedTokens(spec, normalized, None) if normalized else None
        in_order = [self.raw_tokens, *normalizing, self.normalized_tokens, *self.model.steps]
        self.steps = self._with_tables_fused([step for step in in_order if step is not None])

    def __call__(
        self, texts: tf.Tensor, wanted: Wanted, word_ids: bool = False, offset_unit: str | None = None
    ) -> Rows:
        """Tokens with `ids`, and on request `opens_word`, `word_ids` and the fields of `Offsets`."""
        needs_first_character = any(step.needs_first_character for step in self.steps)
        follows_first_character = needs_first_character and not self._keeps_first_character
        inner = wanted._replace(words=wanted.words or word_ids, offsets=bool(offset_unit) or follows_first_character)
        repaired = Rewritten(*repair_table().apply_with_sources(texts)) if inner.offsets else Rewritten(texts)
        first_character_bytes = None
        if needs_first_character and inner.offsets:
            first_character_bytes = tf.strings.length(tf.strings.substr(repaired.texts, 0, 1, unit="UTF8_CHAR"))
        elif needs_first_character:
            first_character_bytes = tf.ones_like(texts, tf.int32)
        tokens = self._tokenize(Texts(repaired.texts, first_character_bytes), inner)
        if word_ids:
            words = tf.cumsum(tokens.fields["opens_word"] % OPENS_SEGMENT)
            tokens.fields["word_ids"] = words - gather(words, gather(tokens.splits, row_ids(tokens.splits)))
        if inner.words and self.model.has_tokenless_words:
            tokens = select(tokens, tf.not_equal(tokens.fields["ids"], NO_TOKEN))
        fields = {"ids": tokens.fields["ids"]}
        if wanted.words:
            fields["opens_word"] = tokens.fields["opens_word"]
        if word_ids:
            fields["word_ids"] = tokens.fields["word_ids"]
        return Rows(fields | (self._offsets(tokens, repaired, offset_unit) if offset_unit else {}), tokens.splits)

    def _tokenize(self, texts: Texts, wanted: Wanted) -> Rows:
        """Texts go down the steps, and tokens come back up."""
        way_back = []
        for step in self.steps:
            texts, restore = step(texts, wanted)
            way_back.append(restore)
        tokens = self.model(texts.strings, wanted)
        for restore in reversed(way_back):
            tokens = restore(tokens)
        return tokens

    def _with_tables_fused(self, steps: list[Table | Step]) -> list[Step]:
        fused_steps: list[Step] = []
        table: Table | None = None
        for step in steps:
            if isinstance(step, dict):
                table = fused(table or {}, step)
            else:
                fused_steps += [step] if table is None else [ByTable(compiled(table)), step]
                table = None
        if self.model.alphabet is not None:
            return [*fused_steps, ByTable(self.model.alphabet(table or {}))]
        return fused_steps if table is None else [*fused_steps, ByTable(compiled(table))]
