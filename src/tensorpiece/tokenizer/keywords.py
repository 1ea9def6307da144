"""The types of the keyword arguments that a `Tokenizer` takes, for editors and for the reference."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

import keras


class SourceOptions(TypedDict, total=False):
    """All but `max_target_length`, which `TextGenerator.from_pretrained` has as an argument of its own."""

    padding: bool | Literal["longest", "max_length", "do_not_pad"] | None
    truncation: bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"] | None
    max_length: int | None
    pad_to_multiple_of: int | None
    padding_side: Literal["right", "left"] | None
    truncation_side: Literal["right", "left"] | None
    add_special_tokens: bool | None
    split_special_tokens: bool | None
    is_split_into_words: bool | None
    return_token_type_ids: bool | None
    return_attention_mask: bool | None
    return_special_tokens_mask: bool | None
    return_word_ids: bool | None
    return_sequence_ids: bool | None
    return_offsets_mapping: bool | None
    offset_unit: Literal["character", "byte"] | None
    return_overflowing_tokens: bool | None
    stride: int | None
    max_text_bytes: int | None
    max_batch_bytes: int | None
    max_word_bytes: int | None


class TokenizerOptions(SourceOptions, total=False):
    """The options of a `Tokenizer`. Set them when you make it, or for one call.

    None leaves an option as it is. Unlike transformers, a `Tokenizer` pads and truncates by default.

    Attributes:
        padding: `"longest"` or True, the default, pads to the batch's longest row. `"max_length"` gives a static
            length. False or `"do_not_pad"` gives ragged tensors, and drops the tokenizer's `pad_to_multiple_of`.
            Padding never cuts a row.
        truncation: `"longest_first"` or True, the default, cuts the longer text of a pair first. `"only_first"` and
            `"only_second"` cut one text. False or `"do_not_truncate"` cuts nothing.
        max_length: The most tokens in a row, special tokens included. By default it is the checkpoint's limit, if
            there is one.
        max_target_length: The same for `text_target`. By default it is `max_length`.
        pad_to_multiple_of: Rounds the width up. With truncation, `max_length` must be such a multiple.
        padding_side: `"right"` or `"left"`. By default it is the checkpoint's.
        truncation_side: The side that is cut off, `"right"` or `"left"`. By default it is the checkpoint's.
        add_special_tokens: Whether to put `[CLS]`, `[SEP]` or their like around the texts. True by default.
        split_special_tokens: Whether a `[SEP]` that a text holds is tokenized as plain text. By default it is the
            checkpoint's setting.
        is_split_into_words: Whether the last axis holds words: a list, a ragged batch, or a dense batch that is padded
            with `""`. False by default.
        return_token_type_ids: Adds `token_type_ids`. By default it is the checkpoint's setting.
        return_attention_mask: Adds `attention_mask`, which is 0 at padding. By default it is the checkpoint's setting.
        return_special_tokens_mask: Adds `special_tokens_mask`, which is 1 at padding and at the tokens that were put
            around the texts.
        return_word_ids: Adds `word_ids`, which has the number of each token's word, or -1.
        return_sequence_ids: Adds `sequence_ids`, which is 0 for the first text, 1 for the second, and -1 elsewhere.
        return_offsets_mapping: Adds `offset_mapping` of shape `[..., length, 2]`, which has each token's start and end
            in its text or word.
        offset_unit: `"character"` by default. `"byte"` gives offsets for `tf.strings.substr`.
        return_overflowing_tokens: Splits a long text into windows of `max_length`, and returns each as a row. It adds
            `overflow_to_sample_mapping`, which has each row's text. False also drops the tokenizer's `stride`.
        stride: The number of tokens that two windows share. 0 by default.
        max_text_bytes: The most bytes in one text. 16 MiB by default.
        max_batch_bytes: The most bytes in one call. 128 MiB by default.
        max_word_bytes: The most bytes in an unbroken run of text. The default depends on the tokenizer's model.
    """

    max_target_length: int | None


class CallKeywords(TokenizerOptions, total=False):
    output: str | None
    training: bool | None
    return_tensors: Literal["tf"] | None
    keeps_row_axis: bool  # For the layers that hold a tokenizer.


class _ConstructorKeywords(SourceOptions, total=False):
    output: str | None
    name: str
    dtype: str | keras.DTypePolicy
    trainable: bool
    pad_token: str | None
    unk_token: str | None
    cls_token: str | None
    sep_token: str | None
    mask_token: str | None


class _VocabularyKeywords(_ConstructorKeywords, total=False):
    strip_accents: bool | None
    tokenize_chinese_chars: bool
    extra_special_tokens: Sequence[str]


class _CopyKeywords(_ConstructorKeywords, total=False):
    bos_token: str | None
    eos_token: str | None


class CheckpointKeywords(_VocabularyKeywords, _CopyKeywords, total=False):
    revision: str | None
    cache_dir: str | os.PathLike[str] | None
    token: str | bool | None
    local_files_only: bool
    force_download: bool
    subfolder: str
    proxies: Mapping[str, str] | None
    trust_remote_code: bool
    use_fast: bool
    model_max_length: int
    clean_up_tokenization_spaces: bool
    do_lower_case: bool
    add_prefix_space: bool
    add_bos_token: bool
    add_eos_token: bool
    legacy: bool
    fix_mistral_regex: bool
    additional_special_tokens: Sequence[str]


class VocabularyKeywords(_VocabularyKeywords, TokenizerOptions, total=False):
    pass


class CopyKeywords(_CopyKeywords, TokenizerOptions, total=False):
    pass


class PretrainedKeywords(CheckpointKeywords, TokenizerOptions, total=False):
    pass
