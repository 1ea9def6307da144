"""What Unigram and BPE share: the SentencePiece kernel is slow, so it gets as little as can be."""

import functools

import numpy as np
import tensorflow as tf

from tensorpiece.common.graph import checked
from tensorpiece.common.rows import Rows, gather, gather_here, opens_row, previous, row_ids, splice, true_indices
from tensorpiece.tokenizer.spec import Spec
from tensorpiece.tokenizer.text.models.whole_segments import WholeSegments
from tensorpiece.tokenizer.text.splitting import Segments, by_text
from tensorpiece.tokenizer.text.steps import WordTokenizer
from tensorpiece.tokenizer.text.tokens import OPENS_SEGMENT, Wanted

# Past this, the BPE kernel's cost for each byte triples. A batch with such a run is tokenized one long text at a time.
_LONG_RUN = 2**17
_LONG_RUNS_IN_A_TEXT = 3


class SegmentTokenizer(WordTokenizer):
    """Splits into segments, looks up those that are one token, and gives the kernel each other distinct one once.

    Of `the`, `unfox`, `the`, `unfox` the lookup finds both `the`. The kernel gets `unfox`, and its two tokens are
    spliced in twice.
    """

    uses_all_cores = True

    def __init__(self, spec: Spec) -> None:
        self._default_limit = spec.model.max_word_bytes
        self.marks_segments = all(part.splits_locally for part in spec.pre_tokenizers)

    def segments(self, texts: tf.Tensor, wanted: Wanted) -> Segments:
        raise NotImplementedError

    def single_tokens(self) -> dict[bytes, int]:
        """The segments that are one token, most frequent first."""
        raise NotImplementedError

    def by_kernel(self, segments: tf.Tensor, wanted: Wanted) -> Rows:
        """One row of tokens for each segment. It needn't have `opens_word`."""
        raise NotImplementedError

    def lead(self, segments: Segments) -> tf.Tensor:
        """How many bytes at the start of each segment belong to no token."""
        return tf.zeros_like(segments.opens_word)

    @functools.cached_property
    def whole_segments(self) -> WholeSegments:
        with tf.init_scope(), tf.device("CPU"):
            return WholeSegments(self.single_tokens())

    def __call__(self, texts: tf.Tensor, wanted: Wanted) -> Rows:
        segments = self.segments(texts, wanted)
        only_places = wanted._replace(words=False)
        ids, is_whole = self.whole_segments(segments.strings)
        whole = {"ids": ids}
        if wanted.offsets:
            whole |= {"first": self.lead(segments), "last": tf.strings.length(segments.strings) - 1}
        others = true_indices(~is_whole)
        distinct, kinds = tf.unique(gather_here(segments.strings, others))
        distinct = self._within_limits(distinct, wanted.max_word_bytes)
        tokens = splice(only_places.pick(whole), others, self.by_kernel(distinct, wanted), kinds)
        if wanted.words:
            opens_segment = tf.cast(opens_row(tokens.splits), tf.int32)
            marks = segments.opens_word
            if self.marks_segments:
                marks = tf.where(marks > 0, 1, OPENS_SEGMENT)
            tokens.fields["opens_word"] = opens_segment * gather(marks, row_ids(tokens.splits))
        return by_text(tokens, segments, wanted)

    def _within_limits(self, segments: tf.Tensor, limit: int) -> tf.Tensor:
        lengths = tf.strings.length(segments)
        problem = f"A text has an unbroken run longer than max_word_bytes={limit}"
        fits = tf.reduce_max(lengths) <= limit
        if limit == self._default_limit:  # Whoever sets a limit has decided what a text may cost.
            problem += f", or its runs of over {_LONG_RUN} bytes add up to {_LONG_RUNS_IN_A_TEXT} times that"
            fits &= tf.reduce_sum(tf.where(lengths > _LONG_RUN, lengths, 0)) < _LONG_RUNS_IN_A_TEXT * limit
        return checked(segments, fits, f"{problem}. Split it, or raise that option. Its bytes:", tf.reduce_max(lengths))


def cuts_between(pieces: list[bytes], cuttable: list[int]) -> np.ndarray:
    """For each two of the `cuttable` bytes, whether no piece has them side by side.

    Every tokenization has a boundary there, as before the comma of `cat,`. So each part can be tokenized alone.
    """
    can_cut = np.zeros((257, 257), bool)
    can_cut[np.ix_(cuttable, cuttable)] = True
    spelled = np.frombuffer(b"".join(pieces), np.uint8).astype(np.int16)
    spelled = np.insert(spelled, np.cumsum([len(piece) for piece in pieces], dtype=int), 256)
    can_cut[spelled[:-1], spelled[1:]] = False
    return can_cut[:256, :256]


def fuse_unknown(tokens: Rows, unknown_id: int) -> Rows:
    """Folds each run of unknown tokens into its first, which grows to cover them."""
    is_unknown = tf.equal(tokens.fields["ids"], unknown_id)
    kept = true_indices(~(is_unknown & previous(is_unknown)) | opens_row(tokens.splits))
    fields = {name: gather(values, kept) for name, values in tokens.fields.items()}
    if "last" in fields:
        fields["last"] = gather(tokens.fields["last"], tf.concat([kept, tokens.splits[-1:]], 0)[1:] - 1)
    return Rows(fields, tf.searchsorted(kept, tokens.splits))
