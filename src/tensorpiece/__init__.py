"""Keras layers that tokenize inside the TensorFlow graph, with the same ids as Hugging Face.

The names in `__all__` are the public interface. The modules behind them are private.
"""

from tensorpiece.layers.tf_bert_tokenizer import TFBertTokenizer
from tensorpiece.layers.tokenizer import Tokenizer
from tensorpiece.sequence.padding import pad

__all__ = ["TFBertTokenizer", "Tokenizer", "pad"]
