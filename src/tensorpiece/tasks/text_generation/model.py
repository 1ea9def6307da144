"""The `TextGenerator` model."""

import functools
import json
import random
from collections.abc import Mapping
from typing import Any, Self, Unpack

import keras
import numpy as np
import tensorflow as tf

from tensorpiece.checkpoints.pretrained import Pretrained
from tensorpiece.common import exporting
from tensorpiece.common.arguments import one_of, pop_arguments
from tensorpiece.common.columns import assert_none
from tensorpiece.common.files import Location
from tensorpiece.common.types import Json, TextLike
from tensorpiece.encoder.keywords import NetworkKeywords
from tensorpiece.encoder.layer import Encoder, contents_of
from tensorpiece.generation import settings as generation
from tensorpiece.generation.problem import NO_TOKEN, is_among
from tensorpiece.generation.sampling import draws_for
from tensorpiece.generation.stop_strings import StopStrings
from tensorpiece.model.datasets import BATCH_SIZE
from tensorpiece.networks.backbone import Mode, Tokens
from tensorpiece.networks.blocks.context import NO_DROPOUT
from tensorpiece.networks.decoder_steps import DecoderSteps
from tensorpiece.networks.heads import GENERATION
from tensorpiece.networks.network import NO_LIMIT
from tensorpiece.networks.tensors import Tensor
from tensorpiece.networks.weight_store import Reader
from tensorpiece.tasks import stored_heads
from tensorpiece.tasks.base import TaskModel
from tensorpiece.tasks.infer_inputs import texts_to_infer
from tensorpiece.tasks.inference import Answers, Served
from tensorpiece.tasks.options import WITH_TARGETS
from tensorpiece.tasks.serving import Request, compiling
from tensorpiece.tasks.text_generation.generating import Generator, PromptRows
from tensorpiece.tasks.text_generation.lengths import Lengths, LengthSettings, asked_lengths
from tensorpiece.tasks.text_generation.preprocessor import GenerationPreprocessor, SpecialTokens
from tensorpiece.tasks.text_generation.ragged_ids import lengths_in
from tensorpiece.tasks.text_generation.request_settings import generate_signature
from tensorpiece.tasks.text_generation.shapes import Shapes
from tensorpiece.tokenizer.loading.chat import Chat, read_chat
from tensorpiece.tokenizer.spec_layer import definition_of
from tensorpiece.tokenizer.text.decoding import token_bytes

# For a decoder whose positions have no limit.
_MOST_NEW_TOKENS = 2**15
_SETTINGS_OF_ALL_ROWS = ("length_penalty", "repetition_penalty", "top_k")


@keras.saving.register_keras_serializable(package="tensorpiece")
class TextGenerator(TaskModel):
    """Generates text from text, with T5, BART, GPT-2, Llama and their kin.

    It trains on `(source, target)` or on ids, and a decoder also on plain texts. A call gives `[..., length,
    vocabulary]` logits for the decoder's inputs.
    """

    task = GENERATION
    _followed_options = WITH_TARGETS
    _task_preprocessor: GenerationPreprocessor

    def __init__(
        self, encoder: Encoder, chat: Mapping[str, Any] | None = None, read: Reader | None = None, **kwargs: Any
    ) -> None:
        settings = LengthSettings(**pop_arguments(kwargs, LengthSettings._fields))
        super().__init__(encoder, **kwargs)
        self._decoder = DecoderSteps(self._backbone)
        self._stored_json = contents_of(encoder).origin.generation_json or "{}"
        self._lengths = Lengths(settings, self._backbone.network, self.tokenizer.max_length or 0)
        self._untracked.chat = None if chat is None else Chat.from_json(chat)
        self._special = self._special_tokens()
        self._task_preprocessor = GenerationPreprocessor(
            type(self).__name__, encoder, self._special, self._untracked.chat, self._lengths
        )
        self._shapes = Shapes(self._decoder.has_encoder, self._lengths.source)
        self._generators = functools.lru_cache(4)(self._generator)
        self._add_head(None, read)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Location,
        max_source_length: int | None = None,
        max_target_length: int | None = None,
        chat: bool | None = None,
        system: str | None = None,
        **options: Unpack[NetworkKeywords],
    ) -> Self:
        """Loads a checkpoint. A setting that isn't given is as `save_pretrained` wrote it.

        Args:
            name_or_folder: A checkpoint on the Hub or on disk, or at any address of `tf.io.gfile`.
            max_source_length: Cuts a source or a prompt to this many tokens. By default nothing is cut.
            max_target_length: Cuts a target in training to this many tokens. By default nothing is cut.
            chat: Whether each text is one user turn of the checkpoint's chat template. False by default.
            system: The system message before that turn.
            **options: Those of [`Encoder.from_pretrained`][tensorpiece.Encoder.from_pretrained].

        Returns:
            A `TextGenerator`.

        Raises:
            ValueError: If a weight is missing or misshapen, or the checkpoint has a setting that isn't implemented. The
                error names it.
        """
        keywords: dict[str, Any] = dict(options)
        if max_source_length is not None and keywords.setdefault("max_length", max_source_length) != max_source_length:
            raise ValueError("`max_length` is another name for `max_source_length`. Give just one of them.")
        if max_target_length is not None:
            keywords["max_target_length"] = max_target_length
        pretrained = Pretrained(name_or_folder, keywords)
        stored_heads.head_of(pretrained, cls)
        stored = stored_heads.stored_settings(pretrained, cls)
        lengths = asked_lengths(stored, keywords.get("max_length"), max_target_length, keywords.get("truncation"))
        template = stored.get("chat")
        if not one_of("chat", template is not None if chat is None else chat, (True, False)):
            if system is not None:
                raise ValueError("`system` is a message of a chat. Pass `chat=True` with it.")
            template = None
        elif template is None or system is not None:
            template = read_chat(pretrained.with_tokenizer, system).to_json()
        return stored_heads.load_model(cls, pretrained, keywords, {"chat": template} | lengths._asdict())

    def infer(
        self, text: TextLike, *, batch_size: int = BATCH_SIZE, jit_compile: bool | None = None, **settings: Any
    ) -> Answers:
        """Generates from texts, in their order.

        Args:
            text: One text, or many.
            batch_size: The most rows that the network reads at once, 32 by default.
            jit_compile: Whether to compile the network with XLA. By default only a model in int8 is compiled.
            **settings: Settings for generation under transformers' names, such as `max_new_tokens`, `num_beams` and
                `do_sample`. The checkpoint's `generation_config.json` gives their defaults.

        Returns:
            A dict of NumPy arrays, or of tensors inside a graph. `text` is the new text, and is `[batch]`. `token_ids`
            is `[batch, length]`, `count` says how many of those are real, and `finished` is false where the length ran
            out. For a single text there is no batch axis.

        Raises:
            ValueError: If a setting that would change the text isn't implemented. The error names it.
        """
        texts = texts_to_infer(self._task_preprocessor, text=text)
        request, numbers = self._generating(jit_compile, settings)
        if tf.executing_eagerly() and request.static.do_sample and numbers["seed"] == generation.NO_SEED:
            # From Python's generator, so that `keras.utils.set_random_seed` has its effect.
            numbers["seed"] = np.array([random.getrandbits(62)])
        return self._server.infer(request, texts._replace(columns={"text": texts.columns["text"]}), batch_size, numbers)

    def export(  # type: ignore[override]
        self,
        path: Location | None = None,
        format: str | None = None,
        *,
        jit_compile: bool | None = None,
        portable: bool | None = None,
        warmup: bool = True,
        default_signature: str | None = None,
        verbose: bool | None = None,
        filepath: Location | None = None,
        **settings: Any,
    ) -> None:
        """Writes a SavedModel that takes `text`, and gives what `infer` does.

        Its signature `generate` also takes `max_new_tokens` for each row. If it samples, that signature takes `seed`,
        `temperature` and `top_p` too.

        Args:
            path: The folder or the file to write, as in [`Model.export`][tensorpiece.Model.export].
            jit_compile: As in `infer`.
            format: Only `"tf_saved_model"`. This task has no ONNX or LiteRT export.
            portable: True is refused, as this task's export needs TF Text.
            warmup: As in `Model.export`.
            default_signature: As in `Model.export`.
            verbose: As in `Model.export`.
            filepath: As in `Model.export`.
            **settings: As in `infer`.

        Raises:
            ValueError: If the format can't hold this model. The error names the part that it can't hold.
        """
        destination = self._destination(path, filepath, format, portable, warmup, default_signature, verbose)
        request, numbers = self._generating(jit_compile, settings)
        others = functools.partial(self._other_signatures, numbers)
        self._server.export(destination, request, numbers, others, cuts_long_texts=self._lengths.truncates_sources)

    def _other_signatures(
        self, numbers: dict[str, np.ndarray], request: Request[generation.Search], default: exporting.Signature
    ) -> dict[str, exporting.Signature]:
        def answer(texts: tf.Tensor, of_rows: dict[str, tf.Tensor]) -> Served:
            return self._server.in_graph(request, [texts], numbers | of_rows | {"seeds_by_place": np.int32(0)})

        search = request.static
        most = int(numbers["max_new_tokens"][0]) or int(numbers["max_length"]) - 1
        signatures = {"generate": generate_signature(answer, default, most, search.do_sample)}
        if not request.jit_compile:
            return signatures
        generator = self._generators(search, True, self._backbone.revision)
        shapes = list(self._shapes.reachable(min(most, self._lengths.positions), self._lengths.positions))
        signatures["compile"] = compiling(
            shapes,
            lambda *shape: generator.run_on_zeros(
                {name: tf.constant(numbers[name]) for name in _SETTINGS_OF_ALL_ROWS}, *shape
            ),
        )
        if self._decoder.has_encoder:
            encoder = self._decoder.compiled_encoder(self._shapes.chunk_sizes)
            signatures["compile_encoder"] = compiling([[size] for size in encoder.sizes], encoder.run_on_zeros)
        return signatures

    def _generating(
        self, jit_compile: bool | None, settings: Mapping[str, Any]
    ) -> tuple[Request[generation.Search], dict[str, np.ndarray]]:
        search, numbers = generation.resolve(json.loads(self._stored_json), settings)
        if self._lengths.positions == NO_LIMIT and numbers["max_new_tokens"] > _MOST_NEW_TOKENS:
            raise ValueError(f"`max_new_tokens` doesn't fit this model, which has room for {_MOST_NEW_TOKENS}.")
        request = self._request(self.input_names, jit_compile, search)
        # With one seed for a whole call, equal texts should still get different draws.
        numbers["seeds_by_place"] = np.array(1, np.int32)
        return request._replace(fills=(("token_ids", self._special.pad),)), numbers

    def _special_tokens(self) -> SpecialTokens:
        stored = json.loads(self._stored_json)
        network = self._backbone.network
        config = {**network.generation_defaults, **json.loads(contents_of(self.encoder).origin.config_json)}
        ends = generation.token_ids(stored, "eos_token_id")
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
        return SpecialTokens(starts[0], first, ends, pad, starts[-1])

    def _outputs(self, tokens: Tokens, mode: Mode) -> Tensor:
        return self._head(self._decoder.states(tokens, mode), self._backbone.dropout(mode))

    def _generator(self, search: generation.Search, compiled: bool, revision: int) -> Generator:
        stop_strings = None
        if search.stop_strings:
            spelled = token_bytes(definition_of(self.tokenizer).spec)
            spare_rows = self._backbone.network.embedding.rows - len(spelled)
            stop_strings = StopStrings(search.stop_strings, spelled + [b""] * spare_rows)
        head = functools.partial(self._head, dropout=NO_DROPOUT)
        shapes = self._shapes if compiled else None
        return Generator(self._decoder, head, search, stop_strings, self._special.generation_start, shapes)

    def _serve(
        self, request: Request[generation.Search], inputs: dict[str, tf.Tensor], settings: dict[str, tf.Tensor]
    ) -> Served:
        search = request.static
        rows = self._rows(inputs["text"], settings, search)
        generator = self._generators(search, request.jit_compile, self._backbone.revision)
        tokens, counts, has_stop_string = generator(rows, {name: settings[name] for name in _SETTINGS_OF_ALL_ROWS})
        tokens = tokens[:, : tf.maximum(tf.reduce_max(counts), 0)]
        finished = tf.reduce_any(is_among(tokens, search.end_tokens), 1)
        if search.forced_last_tokens:  # An end token that was forced shows that the length ran out.
            finished &= counts < rows.limits
        return {
            "text": self._new_text(rows.ids, tokens),
            "token_ids": tf.where(tokens > NO_TOKEN, tokens, self._special.pad),
            "count": counts,
            "finished": finished | has_stop_string,
        }

    def _rows(self, texts: tf.Tensor, settings: Mapping[str, tf.Tensor], search: generation.Search) -> PromptRows:
        of_rows = {name: tf.broadcast_to(settings[name], tf.shape(texts)) for name in generation.ROW_SETTINGS}
        new_tokens = of_rows["max_new_tokens"]
        ids = self._prompt_ids(texts, new_tokens, settings["rows"])
        # The checkpoint's `max_length` and `min_length` count the decoder's prompt, which may be its start token.
        lengths = tf.ones_like(texts, tf.int32) if self._decoder.has_encoder else lengths_in(ids)
        limits = tf.where(new_tokens > 0, new_tokens, settings["max_length"] - lengths)
        problem = "A prompt is as long as the checkpoint's max_length. Pass `max_new_tokens`. Its row and its tokens:"
        limits = assert_none(limits, tf.stack([settings["rows"], lengths], 1)[limits < 1][:1], problem)
        limits = tf.minimum(limits, self._lengths.positions - (0 if self._decoder.has_encoder else lengths))
        minimums = tf.maximum(settings["min_new_tokens"], settings["min_length"] - lengths)
        if search.do_sample:
            places = settings["rows"] * settings["seeds_by_place"]
            draws = draws_for(of_rows["seed"], places, tf.maximum(tf.reduce_max(limits), 0))
        else:
            draws = tf.zeros([tf.size(texts), 0])
        return PromptRows(ids, limits, minimums, draws, of_rows["temperature"], of_rows["top_p"])

    def _prompt_ids(self, texts: tf.Tensor, new_tokens: tf.Tensor, rows: tf.Tensor) -> tf.RaggedTensor:
        prompts = self._task_preprocessor.prompts
        positions = self._lengths.positions
        text_ids = prompts.text_ids(texts)
        most = self._lengths.source if self._decoder.has_encoder else min(self._lengths.source, positions - 1)
        if self._lengths.truncates_sources and most < self._lengths.source:
            # Only a prompt that leaves no position free is cut. It then gives the answer up to half of them.
            with_room = tf.clip_by_value(positions - new_tokens, max(positions // 2, prompts.least_length), most)
            most = tf.where(prompts.lengths(text_ids) > most, with_room, most)
        return prompts.within(text_ids, most, rows)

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
        chat = self._untracked.chat
        return {"chat": chat and chat.to_json()} | self._lengths.settings._asdict()

    def _head_config(self) -> Json:
        return stored_heads.settings_config(type(self), self._settings())
