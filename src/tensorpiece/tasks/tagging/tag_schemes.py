"""How tags make entities, in the schemes IO, BIO, BIOES and BILOU. The rules are those of seqeval's default mode."""

import re
from collections.abc import Sequence

import tensorflow as tf

from tensorpiece.common.rows import gather, previous

_OUTSIDE = "O"
# BILOU's "last" and "unit" are BIOES's "end" and "single".
_ROLES = {"B": "B", "I": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


class TagScheme:
    def __init__(self, names: Sequence[str]) -> None:
        parsed = [re.fullmatch(r"([BIELSU])(?:[-_](.*))?", name, re.DOTALL) for name in names]
        # Among plain tags, "E-MAIL" is a kind of entity, and "S" a part of speech.
        has_prefixes = any(match and match[1] in "BI" and match[2] for match in parsed)
        are_bare = {"B", "I"} <= set(names) <= {*_ROLES, _OUTSIDE}
        self.roles: list[str] = []
        self.kinds: list[str] = []
        self.entity_names: list[str] = []
        for name, match in zip(names, parsed, strict=True):
            if match and (are_bare or (has_prefixes and match[2])):
                self.roles.append(_ROLES[match[1]])
                self.kinds.append(match[2] or "")
                self.entity_names.append(match[2] or name)
            else:
                self.roles.append(_OUTSIDE if name == _OUTSIDE else "I")
                self.kinds.append(name)
                self.entity_names.append(name.split("-", 1)[-1])  # As the pipeline names it.

    def is_entity(self, tags: tf.Tensor) -> tf.Tensor:
        return ~self._has_role(tags, _OUTSIDE)

    def kind_ids(self, tags: tf.Tensor) -> tf.Tensor:
        return gather([self.kinds.index(kind) for kind in self.kinds], tags)

    def opens(self, tags: tf.Tensor, sentences: tf.Tensor) -> tf.Tensor:
        """Whether each word starts an entity, or a run of words outside any.

        tags    B-PER E-PER S-LOC S-LOC O O I-PER
        opens   1     0     1     1     1 0 1
        """
        kinds = self.kind_ids(tags)
        changes = tf.not_equal(kinds, previous(kinds)) | tf.not_equal(sentences + 1, previous(sentences + 1))
        return changes | self._has_role(tags, "BS") | previous(self._has_role(tags, "ES"))

    def of_pieces(self, tags: tf.Tensor, is_first: tf.Tensor, is_last: tf.Tensor) -> tf.Tensor:
        """The tags for the pieces of words that have these tags. The pieces of an S-PER word get B-PER I-PER E-PER."""
        tags = tf.where(is_first, tags, gather(self._changed({"B": "I", "S": "E"}), tags))
        return tf.where(is_last, tags, gather(self._changed({"E": "I", "S": "B"}), tags))

    def of_words(self, first_tags: tf.Tensor, last_tags: tf.Tensor) -> tf.Tensor:
        """The reverse: a word has its first piece's tag, which ends the entity if its last piece's does."""
        ends = self._has_role(last_tags, "E") & tf.equal(self.kind_ids(first_tags), self.kind_ids(last_tags))
        return tf.where(ends, gather(self._changed({"B": "S", "I": "E"}), first_tags), first_tags)

    def _has_role(self, tags: tf.Tensor, roles: str) -> tf.Tensor:
        return gather([role in roles for role in self.roles], tags)

    def _changed(self, new_roles: dict[str, str]) -> list[int]:
        """For each tag, the one of its kind with the new role, or itself if there is none."""
        tags = {pair: number for number, pair in enumerate(zip(self.roles, self.kinds, strict=True))}
        pairs = zip(self.roles, self.kinds, strict=True)
        return [tags.get((new_roles.get(role, ""), kind), number) for number, (role, kind) in enumerate(pairs)]
