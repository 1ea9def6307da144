"""Has transformers load a checkpoint or a bare vocabulary, and reads the result."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from tensorpiece.common import files
from tensorpiece.common.checkpoint import HUB_ARGUMENTS, Checkpoint
from tensorpiece.tokenizer.loading.cache import cached
from tensorpiece.tokenizer.loading.loaded import Loaded
from tensorpiece.tokenizer.loading.reference import ROLE_ARGUMENTS, read_reference
from tensorpiece.tokenizer.loading.transformers_library import Backend, Reference, import_transformers
from tensorpiece.tokenizer.loading.vocabulary import VocabularySource, missing_token, read_vocabulary

if TYPE_CHECKING:  # Stored tokenizers load without this package.
    from tokenizers.normalizers import Normalizer

BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
VOCABULARY_ARGUMENTS = (*BERT_TOKENS, "strip_accents", "tokenize_chinese_chars", "extra_special_tokens")
PRETRAINED_ARGUMENTS = (
    *HUB_ARGUMENTS,
    *ROLE_ARGUMENTS,
    *("proxies", "trust_remote_code", "use_fast", "model_max_length", "clean_up_tokenization_spaces"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"),
    *("add_bos_token", "add_eos_token", "legacy", "fix_mistral_regex"),
    *("additional_special_tokens", "extra_special_tokens"),
)


def read_pretrained(name_or_folder: str | os.PathLike[str], arguments: dict[str, Any]) -> Loaded:
    if files.is_file(name_or_folder):
        if others := sorted(arguments.keys() - {*ROLE_ARGUMENTS, *HUB_ARGUMENTS}):
            raise ValueError(
                f"{others} can't change a tokenizer.json, which is read as it is. Load its folder instead."
            )
        named = {name: arguments[name] for name in ROLE_ARGUMENTS if name in arguments}
        return read_reference(read_backend(name_or_folder), named)
    checkpoint = Checkpoint(name_or_folder, arguments)
    _fetch_settings(checkpoint)
    return cached(checkpoint, arguments, lambda: read_reference(load_reference(checkpoint, arguments)))


def _fetch_settings(checkpoint: Checkpoint) -> None:
    """Where one of these can't be had, transformers falls back on defaults without a word."""
    for name in ("config.json", "tokenizer.json"):
        checkpoint.file(name)
    if "added_tokens_decoder" not in (checkpoint.json("tokenizer_config.json") or {}):
        for name in ("special_tokens_map.json", "added_tokens.json"):
            checkpoint.file(name)


def read_backend(path: files.Location) -> Backend:
    """A tokenizer.json, just as it is."""
    import tokenizers

    try:
        return tokenizers.Tokenizer.from_str(files.read_bytes(path).decode("utf-8-sig"))
    except Exception as error:  # The reference raises nothing narrower.
        raise ValueError(
            f"{path} is not a tokenizer.json in UTF-8 ({error}). Name the checkpoint's folder, or for a vocab.txt "
            "use `from_vocab`."
        ) from error


def load_reference(checkpoint: Checkpoint, arguments: dict[str, Any]) -> Reference:
    transformers = import_transformers()
    _fetch_settings(checkpoint)
    arguments = arguments | checkpoint.arguments
    has_pipeline = checkpoint.file("tokenizer.json")
    loader = transformers.AutoTokenizer
    has_config = checkpoint.file("config.json") or checkpoint.file("tokenizer_config.json")
    if checkpoint.is_local and not has_pipeline and (vocabulary := checkpoint.file("vocab.txt")):
        if not has_config and arguments.get("do_lower_case") is None:
            raise ValueError(
                f"{checkpoint.folder} has a vocab.txt, but no config that says whether to lowercase. "
                "Pass `do_lower_case=...`, or use `from_vocab(path, lowercase=...)`."
            )
        loader = loader if has_config else transformers.BertTokenizer
        arguments["vocab"] = read_vocabulary(vocabulary)  # transformers would read a BOM as part of a token.
    elif not has_pipeline and not has_config:
        raise ValueError(
            f"{checkpoint.name} has no tokenizer.json, and no config.json or tokenizer_config.json that says which "
            "kind of tokenizer it is. Copy the checkpoint's config beside its vocabulary."
        )
    if loader is transformers.AutoTokenizer:
        # Where mistral-common is installed, transformers would hand the work to it, and its pipeline can't be read.
        arguments["mistral_format"] = False
        if not checkpoint.is_local and not checkpoint.file("config.json"):
            arguments["config"] = transformers.PreTrainedConfig()  # Offline it can't tell that there is none.
    try:
        tokenizer = loader.from_pretrained(checkpoint.location, **arguments)
    except Exception:
        # transformers doesn't say which file it failed on. These checks do.
        for name in ("config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"):
            if (checkpoint.folder / name).exists():
                checkpoint.settings(name)
        if has_pipeline:
            read_backend(has_pipeline)
        raise
    for name in () if has_pipeline else tokenizer.vocab_files_names.values():
        if not (checkpoint.folder / name).exists() and checkpoint.file(name):
            raise OSError(f"{name} of {checkpoint.name} couldn't be fetched in time. Load it again.")
    # Where the files are missing, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise ValueError(f"{checkpoint.name} has no vocabulary: it needs a tokenizer.json or a vocab.txt.")
    return tokenizer


def read_bare_vocabulary(
    source: VocabularySource,
    lowercase: bool,
    arguments: dict[str, Any],
    needed: Collection[str],
    normalizer: "Normalizer | None" = None,
) -> Loaded:
    """A BERT tokenizer. A special token is left out if it is None, or is the default, absent and not `needed`."""
    transformers = import_transformers()
    vocabulary = read_vocabulary(source)
    arguments = arguments | {"extra_special_tokens": extra_special_tokens(arguments)}
    for argument, default in BERT_TOKENS.items():
        token = arguments.get(argument, default)
        if token not in vocabulary and (token is not None or argument == "unk_token"):
            if argument in needed or argument in arguments:
                raise missing_token(argument, token or default, vocabulary)
            arguments[argument] = None
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=lowercase, **arguments)
    if normalizer is not None:
        tokenizer.backend_tokenizer.normalizer = normalizer
    return read_with_bert_template(tokenizer)


def extra_special_tokens(arguments: Mapping[str, Any]) -> list[str]:
    tokens = arguments.get("extra_special_tokens")
    if tokens is None:
        return []
    if not isinstance(tokens, list | tuple) or not all(isinstance(token, str) and token.strip() for token in tokens):
        raise TypeError(
            f'`extra_special_tokens` must be a list of strings that aren\'t blank, such as ["[start]"]. '
            f"Received: {tokens!r:.80}"
        )
    return list(tokens)


def read_with_bert_template(tokenizer: Reference) -> Loaded:
    """The template leaves out the tokens that `tokenizer` lacks, for which transformers would make up ids."""
    import tokenizers

    both = (("[CLS]", tokenizer.cls_token_id), ("[SEP]", tokenizer.sep_token_id))
    ids = {name: token_id for name, token_id in both if token_id is not None}
    pieces = ["[CLS]:0", "$A:0", "[SEP]:0", "$B:1", "[SEP]:1"]
    pair = [piece for piece in pieces if piece.startswith(("$", *ids))]
    single = [piece for piece in pair if piece.endswith(":0")]
    template = tokenizers.processors.TemplateProcessing(single=single, pair=pair, special_tokens=list(ids.items()))
    tokenizer.backend_tokenizer.post_processor = template
    return read_reference(tokenizer)
