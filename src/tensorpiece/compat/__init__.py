"""`BertEncoder` and `TFBertTokenizer`, which are kept for the programs that use them and gain no features."""

import sys

from tensorpiece.compat import bert_encoder, tf_bert_tokenizer

# A pickle names the module that its class was in when it was written.
sys.modules["tensorpiece.layers.bert_encoder"] = bert_encoder
sys.modules["tensorpiece.layers.tf_bert_tokenizer"] = tf_bert_tokenizer
