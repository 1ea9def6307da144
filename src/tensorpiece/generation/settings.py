"""The settings of generation: the checkpoint's, with the user's on top."""

import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorpiece.common.arguments import integer, one_of, refuse_unknown
from tensorpiece.common.types import Json

NO_SEED = -1
_DEFAULT_NEW_TOKENS = 20
# Sampling sorts only this many tokens, unless `top_k` asks for more.
FEW_CANDIDATES = 64

_DEFAULTS: dict[str, Any] = {
    "max_new_tokens": None,
    "min_new_tokens": None,
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1.0,
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "seed": None,
    "stop_strings": None,
}
# What None stands for, where that isn't the default.
_TURNED_OFF = {"top_k": 0}
# The settings of transformers that would change the text and aren't implemented -> the value that changes nothing.
_ONLY_IN_SAMPLING = {"min_p": 0, "top_h": None, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}
_UNIMPLEMENTED: dict[str, Any] = _ONLY_IN_SAMPLING | {
    **dict.fromkeys(("num_return_sequences", "num_beam_groups", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"), 0),
    **dict.fromkeys(("renormalize_logits", "remove_invalid_values", "token_healing"), False),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "constraints", "sequence_bias", "max_time")),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids", "dola_layers")),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config")),
}
_TOKENS = ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")
# What transformers takes from config.json where a checkpoint has no generation_config.json.
CHECKPOINT_FIELDS = (
    *(name for name in _DEFAULTS if name != "seed"),
    *_UNIMPLEMENTED,
    *("max_length", "min_length"),
    *(f"{role}_token_id" for role in _TOKENS),
)
# A request to an export may have these for each row, so they are vectors.
ROW_SETTINGS = ("max_new_tokens", "seed", "temperature", "top_p")


class Search(NamedTuple):
    """The settings that shape the graph."""

    num_beams: int
    early_stopping: bool | str
    no_repeat_ngram_size: int
    penalizes_repetition: bool
    do_sample: bool
    sorts_all_tokens: bool
    end_tokens: tuple[int, ...]
    forced_first_token: int | None
    forced_last_tokens: tuple[int, ...]
    stop_strings: tuple[str, ...]


def token_ids(stored: Mapping[str, Any], name: str) -> tuple[int, ...]:
    """A setting that may be one id, several, or none."""
    value = stored.get(name)
    if value is None:
        value = []
    ids = value if isinstance(value, list) else [value]
    return tuple(integer(f"The checkpoint's {name}", each, least=0) for each in ids)


def resolve(stored: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[Search, dict[str, np.ndarray]]:
    """The settings that shape the graph, and the numbers that it takes as tensors.

    Among those, `max_length` and `min_length` are the checkpoint's, and count the prompt. They are 0 where they don't
    apply, and `max_new_tokens` is 0 where `max_length` does.
    """
    if "max_length" in given or "min_length" in given:
        raise ValueError(
            "`max_length` and `min_length` would count the prompt. Use `max_new_tokens` and `min_new_tokens`."
        )
    refuse_unknown(given.keys() - _UNIMPLEMENTED.keys(), _DEFAULTS)
    # A seed among them is that of some training script. transformers has no such setting.
    stored = {name: value for name, value in stored.items() if value is not None and name != "seed"}
    turned_off = {name: _TURNED_OFF.get(name, _DEFAULTS.get(name)) for name, value in given.items() if value is None}
    values: Json = _DEFAULTS | stored | dict(given) | turned_off
    do_sample = one_of("do_sample", values["do_sample"], (True, False))
    beams = integer("num_beams", values["num_beams"])
    _refuse_unimplemented(values, given, do_sample)
    if do_sample and beams > 1:
        raise ValueError(
            f"tensorpiece doesn't implement `do_sample=True` with `num_beams={beams}`. Turn one of them off."
        )
    if not do_sample:
        _warn_of_unused(given, ("temperature", "top_k", "top_p"), "do_sample=True")
    if beams == 1:
        _warn_of_unused(given, ("length_penalty", "early_stopping"), "num_beams above 1")

    max_length = integer("max_length", stored.get("max_length", 0), least=0) if values["max_new_tokens"] is None else 0
    if values["max_new_tokens"] is not None:
        max_new_tokens = integer("max_new_tokens", values["max_new_tokens"])
    else:
        max_new_tokens = 0 if max_length else _DEFAULT_NEW_TOKENS
    whole_numbers = {
        "max_new_tokens": max_new_tokens,
        "max_length": max_length,
        "min_new_tokens": integer("min_new_tokens", values["min_new_tokens"] or 0, least=0),
        "min_length": integer("min_length", stored.get("min_length", 0), 0) if values["min_new_tokens"] is None else 0,
        "top_k": max(integer("top_k", values["top_k"], least=-1), 0),
    }
    fractions = {
        "length_penalty": _number("length_penalty", values["length_penalty"], -math.inf),
        "repetition_penalty": _number("repetition_penalty", values["repetition_penalty"], 0),
        "temperature": _number("temperature", values["temperature"], 0) if do_sample else 1,
        "top_p": _number("top_p", values["top_p"], -1e-30, 1),
    }
    tensors = {name: np.array(value, np.int32) for name, value in whole_numbers.items()}
    tensors |= {name: np.array(value, np.float32) for name, value in fractions.items()}
    search = Search(
        num_beams=beams,
        early_stopping=one_of("early_stopping", values["early_stopping"], (True, False, "never")),
        no_repeat_ngram_size=integer("no_repeat_ngram_size", values["no_repeat_ngram_size"], least=0),
        penalizes_repetition=fractions["repetition_penalty"] != 1,
        do_sample=do_sample,
        sorts_all_tokens=do_sample and not 0 < whole_numbers["top_k"] <= FEW_CANDIDATES,
        end_tokens=token_ids(stored, "eos_token_id"),
        forced_first_token=next(iter(token_ids(stored, "forced_bos_token_id")), None),
        forced_last_tokens=token_ids(stored, "forced_eos_token_id"),
        stop_strings=_stop_strings(values["stop_strings"]),
    )
    tensors["seed"] = np.array(_seed(values["seed"]), np.int64)
    return search, tensors | {name: tensors[name][None] for name in ROW_SETTINGS}


def _refuse_unimplemented(values: Mapping[str, Any], given: Mapping[str, Any], do_sample: bool) -> None:
    for name, neutral in _UNIMPLEMENTED.items():
        if values.get(name) in (None, neutral, [], {}):
            continue
        if name in given:
            raise ValueError(
                f"tensorpiece doesn't implement `{name}={values[name]!r:.80}`, which would change the text."
            )
        if do_sample or name not in _ONLY_IN_SAMPLING:
            raise ValueError(
                f"This checkpoint asks for {name}={values[name]!r:.80}, which tensorpiece doesn't implement. To "
                f"generate without it, pass `{name}=None`."
            )


def _warn_of_unused(given: Mapping[str, Any], names: tuple[str, ...], needed: str) -> None:
    if unused := [name for name in names if given.get(name) not in (None, _DEFAULTS[name])]:
        warnings.warn(f"{unused} change nothing without `{needed}`.", stacklevel=5)


def _number(name: str, value: object, above: float, most: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not above < float(value) <= most
        or math.isinf(value)
    ):
        bounds = "above 0" if above == 0 else "that is finite"
        if most == 1:
            bounds = "from 0 to 1"
        raise ValueError(f"`{name}` must be a number {bounds}. Received: {value!r}")
    return float(value)


def _stop_strings(strings: object) -> tuple[str, ...]:
    if strings is None:
        strings = []
    listed = [strings] if isinstance(strings, str) else strings
    if not isinstance(listed, list | tuple) or not all(isinstance(string, str) and string for string in listed):
        raise ValueError(
            f"`stop_strings` must be a string or a list of them, and none empty. Received: {strings!r:.80}"
        )
    return tuple(listed)


def _seed(seed: object) -> int:
    if seed is None:
        return NO_SEED
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**63:
        raise ValueError(f"`seed` must be a whole number from 0 up to 2**63. Received: {seed!r}")
    return int(seed)
