"""A chat's prompts and training rows are the ids of `apply_chat_template`."""

import functools
import json

import keras
import pandas as pd
import pytest
import tensorflow as tf
import tokenizers
import transformers
from recorded import GENERATION, write_checkpoint
from support import SMOL, mistral_reference, plain

import tensorpiece as tp
from tensorpiece.model.datasets import read

# It has a start token as its tokenizer does, and no special token between a question and its answer.
LIKE_LLAMA_2 = (
    "{% for turn in messages %}{% if turn.role == 'assistant' %}{{ ' ' + turn.content.strip() + ' ' + eos_token }}"
    "{% elif turn.role == 'user' %}{{ '[INST] ' + turn.content.strip() + ' [/INST]' }}"
    "{% else %}{{ bos_token + turn.content + eos_token }}{% endif %}{% endfor %}"
)
# An answer opens with a block that the prompt lacks, loses its first line breaks, and is taken apart at `</think>`.
LIKE_QWEN_3 = (
    "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\n' }}{% if turn.role == 'assistant' %}"
    "{{ '<think>\n\n</think>\n\n' + turn.content.split('</think>')[-1].lstrip('\n') }}"
    "{% else %}{{ turn.content }}{% endif %}{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
# Its tokens swallow the white space after them, and a second end token follows the one that ends a turn.
LIKE_PHI_3 = (
    "{% for turn in messages %}{{ '<|' + turn.role + '|>\n' + turn.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% else %}{{ eos_token }}{% endif %}"
)
QUESTIONS = ["Hello", "  spaced\n", "", "🦜."]
ANSWERS = ["Hi there.", "\n\n two\nlines  ", "yes", ""]


def write_chat(folder, kind):
    """A tiny Llama with a real tokenizer. It also gives the token that ends an answer."""
    is_byte_level = kind in ("SmolLM2", "Qwen3")
    reference = transformers.AutoTokenizer.from_pretrained(SMOL if is_byte_level else mistral_reference().name_or_path)
    end = reference.eos_token_id
    if kind == "Qwen3":
        reference.add_tokens([tokenizers.AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    if kind == "Phi-3":
        tags = [
            tokenizers.AddedToken(f"<|{tag}|>", rstrip=True, special=True)
            for tag in ("user", "assistant", "system", "end")
        ]
        reference.add_tokens(tags, special_tokens=True)
        end = reference.convert_tokens_to_ids("<|end|>")
    templates = {"Llama 2": LIKE_LLAMA_2, "Qwen3": LIKE_QWEN_3, "Phi-3": LIKE_PHI_3, "SmolLM2": reference.chat_template}
    reference.chat_template = templates.get(kind, kind)
    write_checkpoint(folder, "llama", GENERATION, bos_token_id=1, eos_token_id=[reference.eos_token_id, end])
    reference.save_pretrained(folder)
    return reference, end


def rendered(reference, question, answer=None, system=None):
    turns = {"system": system, "user": question, "assistant": answer}
    messages = [{"role": role, "content": content} for role, content in turns.items() if content is not None]
    return reference.apply_chat_template(messages, add_generation_prompt=answer is None)["input_ids"]


def unpadded(tokens):
    return plain(tf.ragged.boolean_mask(tokens["input_ids"], tokens["attention_mask"] > 0))


def batch_of(model, *data):
    return model._task_preprocessor.batch(read(model._task_preprocessor, *data))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["Qwen3", "SmolLM2", "Llama 2", "Phi-3"])
def test_a_training_row_is_the_templates(kind, tmp_path):
    reference, end = write_chat(tmp_path, kind)
    model = tp.TextGenerator.from_pretrained(tmp_path, chat=True)
    prompts = [rendered(reference, question) for question in QUESTIONS]
    assert unpadded(model._task_preprocessor.tokens({"text": tf.constant(QUESTIONS)})) == prompts

    tokens, targets, *_ = batch_of(model, QUESTIONS, ANSWERS)
    rows = list(map(functools.partial(rendered, reference), QUESTIONS, ANSWERS))
    assert unpadded(tokens) == rows
    for row, prompt, labels in zip(rows, prompts, plain(targets), strict=True):
        # The prompt's last token may have merged with the answer's first.
        start = len(prompt) - (row[: len(prompt)] != prompt)
        answer = row[start : row.index(end, start) + 1]
        assert labels == [-100] * (start - 1) + answer + [-100] * (len(labels) - start + 1 - len(answer))
    if kind == "Qwen3":
        with pytest.raises(ValueError, match=r"</think>.*\[1\]"):
            batch_of(model, ["a", "b"], ["c", "hm</think>d"])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    reference, _ = write_chat(folder, "Llama 2")
    return tp.TextGenerator.from_pretrained(folder, 40, 5, chat=True, system="Be brief."), reference


def test_typed_tokens_and_cuts(llama):
    model, reference = llama
    typed, long = unpadded(model._task_preprocessor.tokens({"text": tf.constant(["a</s>b", "word " * 99])}))
    assert typed.count(reference.eos_token_id) == 1
    assert len(long) == 40
    assert long[-4:] == rendered(reference, "word", system="Be brief.")[-4:]
    targets = batch_of(model, ["word " * 99], ["one two three four five six"]).targets.numpy()
    assert reference.decode(targets[targets >= 0]) == "one two three four five"


@pytest.mark.slow
def test_a_chat_is_saved(llama, tmp_path):
    model, _ = llama
    model.save(tmp_path / "model.keras")
    model.save_pretrained(tmp_path / "whole")
    adapted = tp.TextGenerator.from_pretrained(tmp_path / "whole")
    adapted.enable_lora(2)
    adapted.save_adapter(tmp_path / "adapter")
    wanted = plain(batch_of(model, QUESTIONS, ANSWERS).tokens)
    for again in (
        keras.saving.load_model(tmp_path / "model.keras"),
        tp.TextGenerator.from_pretrained(tmp_path / "adapter"),
    ):
        assert plain(batch_of(again, QUESTIONS, ANSWERS).tokens) == wanted
    assert (
        json.loads(tp.TextGenerator.from_pretrained(tmp_path / "whole", chat=False).get_config()["settings"])["chat"]
        is None
    )


def test_a_table_of_messages(llama):
    model, _ = llama

    def table(*roles, system="Be brief."):
        turns = [{"role": role, "content": system if role == "system" else f"I am {role}"} for role in roles]
        return pd.DataFrame({"messages": [turns] * 2})

    wanted = plain(batch_of(model, ["I am user"] * 2, ["I am assistant"] * 2).tokens)
    assert plain(batch_of(model, table("user", "assistant")).tokens) == wanted
    assert plain(batch_of(model, table("system", "user", "assistant")).tokens) == wanted
    with pytest.raises(ValueError, match="no chat of more turns"):
        batch_of(model, table("user", "assistant", "user", "assistant"))
    with pytest.raises(ValueError, match="`system=`"):
        batch_of(model, table("system", "user", "assistant", system="Be long."))


@pytest.mark.slow
def test_a_template_that_cannot_be_trained_on(tmp_path):
    write_chat(tmp_path, LIKE_LLAMA_2 + "{% if add_generation_prompt %} Let me think.{% endif %}")
    with pytest.raises(ValueError, match="continuation of its question"):
        batch_of(tp.TextGenerator.from_pretrained(tmp_path, chat=True), ["a"], ["b"])


def test_the_first_new_words_space(llama):
    model, reference = llama
    prompts = tf.ragged.constant(reference(["The", ""])["input_ids"])
    new = reference("tea", add_special_tokens=False)["input_ids"]
    assert plain(model._new_text(prompts, tf.constant([new, new]))) == [b" tea", b"tea"]
