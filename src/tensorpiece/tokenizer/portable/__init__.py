"""BERT's tokenizer from gathers and arithmetic alone, for runtimes that lack TF Text's kernels.

All texts of a batch run as one vector, in which a mark ends each text. No tensor is ever empty, which LiteRT needs.
"""
