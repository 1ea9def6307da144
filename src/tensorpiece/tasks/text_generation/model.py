"""The `TextGenerator` model."""

import functools
import json
import warnings
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common.arguments import one_of
from tensorpiece.common.columns import required
from tensorpiece.encoder.layer import Encoder, contents_of
from tensorpiece.generation import settings as generation
from tensorpiece.generation.problem import NO_TOKEN, is_among
from tensorpiece.generation.sampling import draws_for
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.blocks.context import NO_DROPOUT
from tensorpiece.networks.config import Json
from tensorpiece.networks.decoder_steps import Decoder
from tensorpiece.networks.heads import GENERATION
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import Location, TaskModel
from tensorpiece.tasks.datasets import BATCH_SIZE
from tensorpiece.tasks.inference import Answers, Served, run_by_length
from tensorpiece.tasks.serving import Request
from tensorpiece.tasks.text_generation.generating import Generator, Rows
from tensorpiece.tasks.text_generation.parser import GenerationParser, SpecialTokens
from tensorpiece.tasks.text_generation.ragged_ids import ragged_ids
from tensorpiece.tokenizer.loading.chat import Chat, read_chat
from tensorpiece.tokenizer.spec_layer import definition_of

# For a decoder whose positions have no limit.
_MOST_NEW_TOKENS = 2**15


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextGenerator(TaskModel):
    """Text from text, with T5, BART, GPT-2, Llama and their kin.

    `infer` and the export give the new `text`, its `token_ids`, their `count`, and `finished`, which is false where the
    length ran out. A call gives the logits for each of the decoder's inputs.
    """

    task = GENERATION
    _parser: GenerationParser

    def __init__(
        self, encoder: Encoder, chat: Mapping[str, Any] | None = None, read: Reader | None = None, **kwargs: Any
    ) -> None:
        super().__init__(encoder, **kwargs)
        self._chat = None if chat is None else Chat(**chat)
        self._decoder = Decoder(self._backbone)
        self._stored_json = contents_of(encoder).origin.generation_json or "{}"
        self._special = self._special_tokens()
        self._parser = GenerationParser(type(self).__name__, encoder, self._special, self._chat)
        self._generators = functools.lru_cache(4)(self._generator)
        self._add_head(None, read)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        max_source_length: int | None = None,
        max_target_length: int | None = None,
        chat: bool = False,
        system: str | None = None,
        **options: Any,
    ) -> Self:
        """Loads a checkpoint with its settings for generation. `options` are those of `Encoder.from_pretrained`.

        Args:
            max_source_length: The most tokens of a source or a prompt. By default, the tokenizer's limit.
            max_target_length: The most tokens of a target in training.
            chat: Makes each text one user turn of the checkpoint's chat template.
            system: The system message before that turn.
        """
        if system is not None and not chat:
            raise ValueError("`system` is a message of a chat. Pass `chat=True` with it.")
        if max_source_length is not None and options.setdefault("max_length", max_source_length) != max_source_length:
            raise ValueError("`max_length` is another name for `max_source_length`. Give just one of them.")
        if max_target_length is not None:
            options["max_target_length"] = max_target_length
        pretrained = Pretrained(name_or_folder, options)
        stored_heads.head_of(pretrained, cls)
        if (max_target_length or 0) > pretrained.network.max_positions:
            raise ValueError(f"`max_target_length` is beyond the model's {pretrained.network.max_positions} positions.")
        own = (
            {"chat": read_chat(pretrained.with_tokenizer, system)._asdict()}
            if one_of("chat", chat, (True, False))
            else {}
        )
        return stored_heads.load_model(cls, pretrained, options, own)

    def infer(
        self, text: Any, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None, **settings: Any
    ) -> Answers:
        """Generates from one text or many. `settings` have transformers' names, and the checkpoint's defaults."""
        texts, is_single = self._texts(text=text)
        request, numbers = self._generating(jit_compile, settings)
        serve = self._graphs.function(request, numbers | {"rows": np.zeros(0, np.int64)}, self._backbone.revision)
        tensors = {name: tf.constant(value) for name, value in numbers.items()}
        answers = run_by_length(
            lambda batch, rows: serve(batch, tensors | {"rows": tf.constant(rows, tf.int64)}),
            [texts["text"]],
            batch_size,
            {"token_ids": self._special.pad},
        )
        return {name: values[0] for name, values in answers.items()} if is_single else answers

    def export(
        self, path: Location, *, jit_compile: bool | None = None, verbose: bool | None = None, **settings: Any
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does with these settings."""
        request, numbers = self._generating(jit_compile, settings)
        self._export(path, request, verbose, numbers)

    def _generating(
        self, jit_compile: bool | None, settings: Mapping[str, Any]
    ) -> tuple[Request, dict[str, np.ndarray]]:
        search, numbers = generation.resolve(json.loads(self._stored_json), settings)
        room = min(self._backbone.network.max_positions, _MOST_NEW_TOKENS)
        if not self._decoder.has_encoder:
            room = self._backbone.network.max_positions - self._parser.prompts.least_length
        if numbers["max_new_tokens"] > room:
            raise ValueError(
                f"`max_new_tokens={numbers['max_new_tokens']}` doesn't fit this model, which has room for {room}."
            )
        return self._request(self.input_names, jit_compile, search=search), numbers

    def _special_tokens(self) -> SpecialTokens:
        stored = json.loads(self._stored_json)
        network = self._backbone.network
        config = {**network.generation_defaults, **json.loads(contents_of(self.encoder).origin.config_json)}
        ends = generation.token_ids(stored, "eos_token_id")
        if self._chat is not None:  # A target ends as the template ends an answer.
            closing = ragged_ids(
                self.tokenizer, tf.constant([self._chat.closing]), split_special_tokens=False
            ).values.numpy()
            ends = tuple(sorted(ends, key=lambda token: token not in closing))
        elif self.tokenizer.eos_token_id in ends:
            ends = tuple(sorted(ends, key=lambda token: token != self.tokenizer.eos_token_id))
        pad = stored.get("pad_token_id", self.tokenizer.pad_token_id)
        if pad is None or not 0 <= pad < network.embedding.rows:
            pad = ends[0] if ends else 0
        first = next(iter((*generation.token_ids(stored, "bos_token_id"), *ends)), pad)
        if not self._decoder.has_encoder:
            return SpecialTokens(None, first, ends, pad)
        starts = [
            *generation.token_ids(config, "decoder_start_token_id"),
            *generation.token_ids(stored, "decoder_start_token_id"),
        ]
        if not starts:
            raise ValueError(
                "This checkpoint has no `decoder_start_token_id`. Set it in config.json. For T5 it is the pad id."
            )
        if len(set(starts)) > 1:
            warnings.warn(
                f"This checkpoint's decoder_start_token_id is {starts[0]} in config.json, which training follows, and "
                f"{starts[-1]} in generation_config.json, which generation follows. Make them agree before you train.",
                stacklevel=2,
            )
        return SpecialTokens(starts[0], first, ends, pad)

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        return self._head(self._decoder.states(tokens, mode), self._backbone.dropout(mode))

    def _generator(self, search: generation.Search, compiled: bool, revision: int) -> Generator:
        stored_start = generation.token_ids(json.loads(self._stored_json), "decoder_start_token_id")
        longest = self._parser.max_source_length if self._decoder.has_encoder else self._backbone.network.max_positions
        head = functools.partial(self._head, dropout=NO_DROPOUT)
        return Generator(
            self._decoder, head, search, next(iter(stored_start), self._special.decoder_start), longest, compiled
        )

    def _serve(self, request: Request, inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]) -> Served:
        search: Any = dict(request.static)["search"]
        rows = self._rows(inputs["text"], settings, search)
        numbers = {
            name: settings[name] for name in ("length_penalty", "repetition_penalty", "temperature", "top_k", "top_p")
        }
        tokens, counts = self._generators(search, request.jit_compile, self._backbone.revision)(rows, numbers)
        tokens = tokens[:, : tf.maximum(tf.reduce_max(counts), 0)]
        finished = tf.reduce_any(is_among(tokens, search.end_tokens), 1)
        if search.forced_last_tokens:  # An end token that was forced shows that the length ran out.
            finished &= counts < rows.limits
        return {
            "text": self._new_text(rows.ids, tokens),
            "token_ids": tf.where(tokens > NO_TOKEN, tokens, self._special.pad),
            "count": counts,
            "finished": finished,
        }

    def _rows(self, texts: tf.Tensor, settings: Mapping[str, tf.Tensor], search: generation.Search) -> Rows:
        positions = self._backbone.network.max_positions
        most_tokens = self._parser.max_source_length
        if not self._decoder.has_encoder:
            most_tokens = tf.minimum(positions - tf.maximum(settings["max_new_tokens"], 1), most_tokens)
        ids = self._parser.prompts(texts, most_tokens)
        # The checkpoint's `max_length` and `min_length` count the decoder's prompt, which may be its start token.
        lengths = tf.ones_like(texts, tf.int32) if self._decoder.has_encoder else tf.cast(ids.row_lengths(), tf.int32)
        by_total = tf.minimum(settings["max_length"], positions) - lengths
        limits = tf.where(settings["max_new_tokens"] > 0, settings["max_new_tokens"], by_total)
        problem = "A prompt is as long as the checkpoint's max_length. Pass `max_new_tokens`. Its tokens:"
        limits = required(limits, lengths[limits < 1][:1], problem)
        minimums = tf.maximum(settings["min_new_tokens"], settings["min_length"] - lengths)
        if search.do_sample:
            row_numbers = settings.get("rows", tf.range(tf.size(texts)))
            draws = draws_for(settings["seed"], row_numbers, tf.maximum(tf.reduce_max(limits), 0))
        else:
            draws = tf.zeros([tf.size(texts), 0])
        return Rows(ids, limits, minimums, draws)

    def _new_text(self, prompts: tf.RaggedTensor, tokens: tf.Tensor) -> tf.Tensor:
        """The text that joins the prompt's to what decoding all ids gives.

        A decoder may drop the space before a text's first word. So where the prompt has words, the new ids are decoded
        after a stand-in word, which is then taken off.
        """
        spec = definition_of(self.tokenizer).spec
        letters = (number for number, token in enumerate(spec.tokens) if token and token.isascii() and token.isalpha())
        stand_in = next((number for number in letters if number not in spec.special_ids), None)
        if self._decoder.has_encoder or stand_in is None:
            return self.tokenizer.decode(tokens, skip_special_tokens=True)
        has_words = tf.reduce_any(prompts.with_values(~is_among(prompts.values, spec.special_ids)), 1)
        leads = tf.where(has_words, stand_in, NO_TOKEN)[:, None]
        lead_lengths = tf.strings.length(self.tokenizer.decode(leads, skip_special_tokens=True))
        texts = self.tokenizer.decode(tf.concat([leads, tokens], 1), skip_special_tokens=True)
        return tf.strings.substr(texts, lead_lengths, tf.strings.length(texts))

    def _settings(self) -> Json:
        return {"chat": self._chat and self._chat._asdict()}
