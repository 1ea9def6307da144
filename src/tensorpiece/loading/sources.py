"""Has transformers load a checkpoint or a bare vocabulary, and reads the result."""

import os
from pathlib import Path
from typing import Any

from tensorpiece.loading.cache import HUB_ARGUMENTS, cached
from tensorpiece.loading.reference import ROLES, read_reference
from tensorpiece.loading.vocabulary import VocabularySource, missing_token, read_vocabulary
from tensorpiece.options import Options
from tensorpiece.spec import Spec

_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
VOCABULARY_ARGUMENTS = (*_BERT_TOKENS, "strip_accents", "tokenize_chinese_chars")
PRETRAINED_ARGUMENTS = (
    *HUB_ARGUMENTS,
    *(f"{role}_token" for role in ROLES),
    *("proxies", "trust_remote_code", "use_fast", "model_max_length", "clean_up_tokenization_spaces"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
    *("additional_special_tokens", "extra_special_tokens"),
)


def read_pretrained(name_or_folder: str | os.PathLike[str], arguments: dict[str, Any]) -> tuple[Spec, Options]:
    name = os.fspath(name_or_folder)
    return cached(name, arguments, lambda: read_reference(_load_pretrained(name, arguments)))


def _load_pretrained(name_or_folder: str, arguments: dict[str, Any]) -> Any:
    import transformers

    folder = Path(name_or_folder, arguments.get("subfolder") or "")
    if (folder / "vocab.txt").is_file() and not (folder / "tokenizer.json").is_file():
        if not any((folder / name).is_file() for name in ("config.json", "tokenizer_config.json")):
            raise ValueError(
                f"{folder} has a vocab.txt, but no config that says whether to lowercase. "
                "Use `from_vocab(path, lowercase=...)`."
            )
        # transformers would read a BOM as part of the first token.
        arguments = {**arguments, "vocab": read_vocabulary(folder / "vocab.txt")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name_or_folder, **arguments)
    # Where the files are missing, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise ValueError(f"{name_or_folder} has no vocabulary: it needs a tokenizer.json or a vocab.txt.")
    return tokenizer


def read_bare_vocabulary(
    source: VocabularySource, lowercase: bool, arguments: dict[str, Any], needed: list[str]
) -> tuple[Spec, Options]:
    """A BERT tokenizer. A default special token that is absent and not `needed` is left out."""
    import transformers

    vocabulary = read_vocabulary(source)
    arguments = dict(arguments)
    for argument, default in _BERT_TOKENS.items():
        token = arguments.get(argument, default)
        if token not in vocabulary:
            if argument in needed or arguments.get(argument) is not None:
                raise missing_token(argument, token or default, vocabulary)
            arguments[argument] = None
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, do_lower_case=lowercase, **arguments)
    if tokenizer.cls_token is None or tokenizer.sep_token is None:
        tokenizer.backend_tokenizer.post_processor = None  # transformers would make up ids for them.
    return read_reference(tokenizer)
