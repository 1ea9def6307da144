"""Keras layers that tokenize inside the TensorFlow graph, with the same ids as Hugging Face.

The names in `__all__` are the public interface. The modules behind them are private.
"""

from tensorpiece.compat.bert_encoder import BertEncoder
from tensorpiece.compat.tf_bert_tokenizer import TFBertTokenizer
from tensorpiece.data.batching import batch
from tensorpiece.data.packing import pack
from tensorpiece.data.statistics import length_stats
from tensorpiece.layers.collator import Collator
from tensorpiece.layers.encoder import Encoder
from tensorpiece.layers.masker import Masker
from tensorpiece.layers.seq2seq_collator import Seq2SeqCollator
from tensorpiece.layers.token_accuracy import TokenAccuracy
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.sequence.labels import align_labels, answer_positions, word_predictions
from tensorpiece.sequence.padding import pad
from tensorpiece.tasks.masked_lm import MaskedLM
from tensorpiece.tasks.question_answerer import QuestionAnswerer
from tensorpiece.tasks.text_classifier import TextClassifier
from tensorpiece.tasks.text_embedder import TextEmbedder
from tensorpiece.tasks.text_generator import TextGenerator
from tensorpiece.tasks.token_classifier import TokenClassifier
from tensorpiece.tasks.training.optimizer import create_optimizer
from tensorpiece.tasks.zero_shot_classifier import ZeroShotClassifier

__all__ = [
    "BertEncoder",
    "Collator",
    "Encoder",
    "MaskedLM",
    "Masker",
    "QuestionAnswerer",
    "Seq2SeqCollator",
    "TFBertTokenizer",
    "TextClassifier",
    "TextEmbedder",
    "TextGenerator",
    "TokenAccuracy",
    "TokenClassifier",
    "Tokenizer",
    "ZeroShotClassifier",
    "align_labels",
    "answer_positions",
    "batch",
    "create_optimizer",
    "length_stats",
    "pack",
    "pad",
    "word_predictions",
]
