"""Keras layers that tokenize inside the TensorFlow graph, with the same ids as Hugging Face.

The names in `__all__` are the public interface. The modules behind them are private.
"""

from typing import TYPE_CHECKING

from tensorpiece import pickling
from tensorpiece.batching.batches import batch
from tensorpiece.batching.collator import Collator
from tensorpiece.batching.labels import align_labels, answer_positions, word_predictions
from tensorpiece.batching.masker import Masker
from tensorpiece.batching.packing import pack
from tensorpiece.batching.seq2seq_collator import Seq2SeqCollator
from tensorpiece.batching.statistics import length_stats
from tensorpiece.batching.token_accuracy import TokenAccuracy
from tensorpiece.compat.bert_encoder import BertEncoder
from tensorpiece.compat.tf_bert_tokenizer import TFBertTokenizer
from tensorpiece.encoder.layer import Encoder
from tensorpiece.model.base import Model
from tensorpiece.model.optimizer import create_optimizer
from tensorpiece.model.padding_check import check_padding
from tensorpiece.model.sequential import Sequential
from tensorpiece.padding.keep_mask import KeepMask
from tensorpiece.padding.pooling import Pooling
from tensorpiece.padding.token_embedding import TokenEmbedding
from tensorpiece.tasks.answering.model import QuestionAnswerer
from tensorpiece.tasks.classification.model import TextClassifier
from tensorpiece.tasks.embedding.model import TextEmbedder
from tensorpiece.tasks.fill_mask.model import MaskedLM
from tensorpiece.tasks.tagging.model import TokenClassifier
from tensorpiece.tasks.text_generation.model import TextGenerator
from tensorpiece.tasks.zero_shot.model import ZeroShotClassifier
from tensorpiece.tokenizer.keywords import TokenizerOptions
from tensorpiece.tokenizer.layer import Tokenizer
from tensorpiece.tokenizer.sequence.padding import pad

__version__ = "0.6.0"

pickling.alias_stored_modules()
if not TYPE_CHECKING:  # A type checker would take every misspelled name for a class.
    __getattr__ = pickling.stored_class

__all__ = [
    "BertEncoder",
    "Collator",
    "Encoder",
    "KeepMask",
    "MaskedLM",
    "Masker",
    "Model",
    "Pooling",
    "QuestionAnswerer",
    "Seq2SeqCollator",
    "Sequential",
    "TFBertTokenizer",
    "TextClassifier",
    "TextEmbedder",
    "TextGenerator",
    "TokenAccuracy",
    "TokenClassifier",
    "TokenEmbedding",
    "Tokenizer",
    "TokenizerOptions",
    "ZeroShotClassifier",
    "align_labels",
    "answer_positions",
    "batch",
    "check_padding",
    "create_optimizer",
    "length_stats",
    "pack",
    "pad",
    "word_predictions",
]
