"""Tokenizers that users train, from random mixes of components. FUZZ_SEEDS runs more of them."""

import functools
import json
import os
import random

import pytest
import tensorflow as tf
import tokenizers
import transformers
from support import EVERYTHING, TEXTS, assert_same, needs_tf_text, plain, portable
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

import tensorpiece as tp
from tensorpiece.common.internals import HAS_TF_TEXT
from tensorpiece.tokenizer.loading.reference import read_reference
from tensorpiece.tokenizer.text.pipeline import Pipeline
from tensorpiece.tokenizer.text.tokens import Wanted

SEEDS = range(int(os.environ.get("FUZZ_START", "0")), int(os.environ.get("FUZZ_SEEDS", "12")))
LLAMA = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
LLAMA += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+ENDING"
CASED += r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*ENDING"
CASED += r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = CASED.replace("ENDING", "").replace("{1,3}", "")
GPT_4O = CASED.replace("ENDING", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?")
REGEXES = [" {2,}", r"\s{2,}|[\n\r\t]", r"\s+", r"\n", r"[\n\r\t]", "^▁+$", r"\A▁", r"\A +| +\z", " +▁", r" +\z"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PARTS = [*"aabbcAÉé1123½٣''sStdlLrveſ.!?#_-▁   \n\n\r\t\xa0\u3000\x00\x11", "'ll", "'RE", "ab", "##", " the", "[UNK]"]
PARTS += [*"\u0301\u0323\u0302\u0345\u0313α\u1100\u1161\u11a8가\u0dd9\u0dcf\u0dca\u0f73\u2126ﬁ¨中🦊\u200b\ufffd\uffff"]
PARTS += [*"/ǅʰ\x85\x1c", "<0x41>"]
SPECIALS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]

NORMALIZERS = {
    **{name: getattr(normalizers, name)() for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents")},
    "Bert": normalizers.BertNormalizer(),
    "Strip": normalizers.Strip(),
    "Strip left": normalizers.Strip(right=False),
    "Prepend": normalizers.Prepend("▁"),
    "Replace a space": normalizers.Replace(" ", "▁"),
    "Replace syntax": normalizers.Replace(".", "\\1$0"),
    "Replace a pair": normalizers.Replace("aa", "é"),
    "Delete": normalizers.Replace("ab", ""),
    **{f"Regex {regex}": normalizers.Replace(Regex(regex), " ") for regex in REGEXES},
}
BEHAVIORS = ("isolated", "contiguous", "removed", "merged_with_previous", "merged_with_next")
PRE_TOKENIZERS = {
    **{name: getattr(pre_tokenizers, name)() for name in ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")},
    **{f"Punctuation {behavior}": pre_tokenizers.Punctuation(behavior) for behavior in BEHAVIORS},
    **{f"Digits {each}": pre_tokenizers.Digits(each) for each in (False, True)},
    **{
        f"Metaspace {scheme}": pre_tokenizers.Metaspace(prepend_scheme=scheme)
        for scheme in ("always", "first", "never")
    },
    "Metaspace unsplit": pre_tokenizers.Metaspace(split=False),
    "Llama": pre_tokenizers.Split(Regex(LLAMA), "isolated"),
    "Qwen": pre_tokenizers.Split(Regex(LLAMA.replace("{1,3}", "")), "isolated"),
    "Metaspace unsplit first": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
    "Tekken": pre_tokenizers.Split(Regex(TEKKEN), "isolated"),
    "GPT-4o": pre_tokenizers.Split(Regex(GPT_4O), "isolated"),
    "Gemma": pre_tokenizers.Split(" ", "merged_with_previous"),
    **{f"Literal {behavior}": pre_tokenizers.Split("aa", behavior) for behavior in BEHAVIORS},
    **{f"Inverted {behavior}": pre_tokenizers.Split(".", behavior, invert=True) for behavior in BEHAVIORS},
    **{
        f"Bytes {a} {b}": pre_tokenizers.ByteLevel(add_prefix_space=a, use_regex=b)
        for a in (False, True)
        for b in (False, True)
    },
}
TEMPLATE = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)])
SPACES = decoders.Replace("▁", " ")
CHAINS = [
    decoders.Sequence([SPACES, decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]),
    decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()]),
    decoders.Sequence([decoders.Strip("a", 2, 0), decoders.Fuse(), decoders.Replace("ab", "\\1")]),
]
PROCESSORS = [
    None,
    TEMPLATE,
    processors.ByteLevel(trim_offsets=True),
    processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2), trim_offsets=True, add_prefix_space=False),
    processors.Sequence([processors.ByteLevel(trim_offsets=True), TEMPLATE]),
]


def random_texts(choose, count, parts=PARTS):
    return ["".join(choose.choices(parts, k=choose.choice([0, 1, 2, 3, 9, 30]))) for _ in range(count)]


def trained(model, trainer, texts, **stages):
    backend = tokenizers.Tokenizer(model)
    for stage, component in stages.items():
        if component is not None:
            setattr(backend, stage, component)
    texts = [text.replace("[UNK]", "") for text in texts]
    backend.train_from_iterator(texts, trainer(vocab_size=400, special_tokens=SPECIALS, show_progress=False))
    return backend


def oracle_of(backend):
    oracle = transformers.TokenizersBackend(tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()))
    oracle.backend_tokenizer.post_processor = backend.post_processor
    return oracle


@needs_tf_text
@pytest.mark.parametrize("name", [*NORMALIZERS, *PRE_TOKENIZERS])
def test_each_component(name):
    choose = random.Random(0)
    stages = {"normalizer": NORMALIZERS.get(name), "pre_tokenizer": PRE_TOKENIZERS.get(name)}
    texts = random_texts(choose, 1500) + random_texts(choose, 1500, [*"a1'sl.  \n\n\t\u0301\u0323"])
    backend = trained(models.BPE(unk_token="[UNK]"), trainers.BpeTrainer, texts, **stages)
    tokens = Pipeline(read_reference(backend).spec)(tf.constant(texts), Wanted(), True, "character")
    columns = (
        plain(tf.RaggedTensor.from_row_splits(tokens.fields[n], tokens.splits)) for n in ("ids", "word_ids", "offsets")
    )
    for text, *ours in zip(texts, *columns, strict=True):
        wanted = backend.encode(text)
        assert ours == [wanted.ids, wanted.word_ids, list(map(list, wanted.offsets))], ascii(text)


def random_tokenizer(choose):
    normalizing = choose.sample(list(NORMALIZERS), choose.choice([0, 1, 1, 2, 3]))
    splitting = choose.sample(list(PRE_TOKENIZERS), choose.choice([0, 1, 1, 2, 3]))
    if choose.random() < 0.3:
        splitting = [name for name in splitting if "Bytes" not in name] + choose.choices(list(PRE_TOKENIZERS)[-4:])
    kind = choose.choice(["BPE", "BPE", "BPE", "WordPiece", "Unigram"])
    processor = choose.choice(PROCESSORS)
    print(kind, normalizing, splitting, processor)
    if kind == "BPE":
        settings = {"fuse_unk": choose.random() < 0.3, "ignore_merges": choose.random() < 0.3}
        model = models.BPE(**settings, **({"unk_token": "[UNK]"} if choose.random() < 0.5 else {}))
    else:
        model = models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=choose.choice([5, 100]))
    backend = trained(
        model,
        trainers.BpeTrainer if kind == "BPE" else trainers.WordPieceTrainer,
        random_texts(choose, 300, choose.sample([part for part in PARTS if part != "\0" or kind != "Unigram"], 60)),
        normalizer=normalizers.Sequence([NORMALIZERS[name] for name in normalizing]),
        pre_tokenizer=pre_tokenizers.Sequence([PRE_TOKENIZERS[name] for name in splitting]),
        post_processor=processor if kind != "Unigram" else TEMPLATE,
        decoder=choose.choice([None, decoders.ByteLevel(), decoders.Metaspace(), decoders.WordPiece()]),
    )
    if kind == "Unigram":  # Scores on a coarse grid have no near ties, which Unigram is allowed to miss.
        pieces = dict.fromkeys(
            token.removeprefix("##") for token in sorted(backend.get_vocab(), key=backend.token_to_id)
        )
        backend.model = models.Unigram([(piece, -choose.randint(1, 40) / 4) for piece in pieces if piece], 0)
    elif kind == "BPE" and choose.random() < 0.5:  # Merges in any order make some tokens in several ways, or never.
        pipeline = json.loads(backend.to_str())
        vocabulary = pipeline["model"]["vocab"]
        cuts = ((token[:i], token[i:]) for token in vocabulary if token not in SPECIALS for i in range(1, len(token)))
        merges = [pair for pair in cuts if vocabulary.keys() >= set(pair)]
        pipeline["model"]["merges"] = choose.sample(merges, len(merges) * 3 // 4)
        backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    flags = {flag: choose.random() < 0.3 for flag in ("single_word", "lstrip", "rstrip", "normalized")}
    backend.add_tokens([AddedToken("<x>", **flags), AddedToken("c c", normalized=choose.random() < 0.5)])
    return backend


def with_byte_fallback(backend, choose):
    pipeline = json.loads(backend.to_str())
    model = pipeline["model"]
    if model["type"] == "Unigram":  # It may lack some bytes.
        known = {piece for piece, _ in model["vocab"]}
        model["vocab"] += [[byte, -20.0] for byte in BYTES[: choose.choice([256, 0xE3])] if byte not in known]
    else:
        model["merges"] = [pair for pair in model["merges"] if not set(pair) & set(BYTES)]
        for byte in BYTES:
            model["vocab"].setdefault(byte, len(model["vocab"]))
    model["byte_fallback"] = True
    pipeline["added_tokens"] = pipeline["added_tokens"][: len(SPECIALS)]
    backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    backend.decoder = choose.choice(CHAINS)
    return backend


@needs_tf_text
@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_random_mixes(seed):
    choose = random.Random(seed)
    backend = random_tokenizer(choose)
    if seed % 2 and not isinstance(backend.model, models.WordPiece):
        backend = with_byte_fallback(backend, choose)
    ours = tp.Tokenizer.from_tokenizer(backend, padding=False)
    oracle = oracle_of(backend)
    parts = [*PARTS, "<x>", "c c"]
    texts = random_texts(choose, 300, parts)
    side = {"padding": False, "truncation_side": choose.choice(["left", "right"])}
    assert_same(ours, oracle, texts, texts[::-1], max_length=24, **side, **EVERYTHING)
    runs = [part * choose.choice([1, 1, 1, 1, 2, 3, 40]) for part in parts * 3]
    long_texts = ["".join(choose.choices(runs, k=300)) for _ in range(60)]
    assert_same(ours, oracle, texts + long_texts, max_length=12, **side)
    rows = oracle(texts)["input_ids"]
    rows += [choose.choices(range(backend.get_vocab_size()), k=9) for _ in range(99)]
    assert [text.decode() for text in plain(ours.decode(rows))] == backend.decode_batch(rows, False)


PORTABLE_NORMALIZERS = [name for name in NORMALIZERS if not name.startswith(("Regex", "Prepend"))]
PORTABLE_NORMALIZERS += [f"Regex {regex}" for regex in REGEXES[:2]]
PORTABLE_SPLITS = [
    name for name in PRE_TOKENIZERS if name.startswith(("Bert", "White", "Punct", "Meta", "Digits", "Llama", "Qwen"))
]


def random_portable_tokenizer(choose, kind):
    normalizing = choose.sample(PORTABLE_NORMALIZERS, choose.choice([0, 1, 2, 3]))
    splitting = choose.sample(PORTABLE_SPLITS, choose.choice([0, 1, 2]))
    if kind == "BPE":
        splitting.append(choose.choice(list(PRE_TOKENIZERS)[-4:]))
        has_all_bytes = choose.random() < 0.6
        model = models.BPE(ignore_merges=has_all_bytes and choose.random() < 0.5)
        alphabet = pre_tokenizers.ByteLevel.alphabet() if has_all_bytes else []
        trainer = functools.partial(trainers.BpeTrainer, initial_alphabet=alphabet)
    elif kind == "Unigram":  # Its scores use all 64 bits, so rounding decides its ties.
        model, trainer = models.Unigram(), functools.partial(trainers.UnigramTrainer, unk_token="[UNK]")
    else:
        model, trainer = models.WordPiece(unk_token="[UNK]"), trainers.WordPieceTrainer
    print(kind, normalizing, splitting)
    backend = trained(
        model,
        trainer,
        random_texts(choose, 300, [*choose.sample([part for part in PARTS if part != "\0"], 60), "00", "000"]),
        normalizer=normalizers.Sequence([NORMALIZERS[name] for name in normalizing]),
        pre_tokenizer=pre_tokenizers.Sequence([PRE_TOKENIZERS[name] for name in splitting]),
        post_processor=TEMPLATE if kind == "Unigram" else choose.choice(PROCESSORS),
    )
    if kind == "BPE" and choose.random() < 0.5:  # A token may then rank before its parts.
        pipeline = json.loads(backend.to_str())
        choose.shuffle(pipeline["model"]["merges"])
        backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    flags = {flag: choose.random() < 0.4 for flag in ("single_word", "lstrip", "rstrip", "normalized")}
    backend.add_tokens([AddedToken("<x>", **flags), AddedToken("c c", normalized=choose.random() < 0.5)])
    return backend


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_random_mixes_without_tf_text(seed):
    choose = random.Random(seed)
    backend = random_portable_tokenizer(choose, ["Unigram", "BPE", "Unigram", "BPE", "WordPiece"][seed % 5])
    texts = random_texts(choose, 400, [*PARTS, "<x>", "c c", "0", "000"])
    texts += [choose.choice(["", "a.", "sSt"]) + part * count for part in "0a." for count in range(2, 40)]
    oracle = oracle_of(backend)  # Reading JSON can change a score's last bit, so both must start from this one.
    ours = tp.Tokenizer.from_tokenizer(oracle, padding=False)
    assert_same(portable(ours) if HAS_TF_TEXT else ours, oracle, texts, padding=False, truncation=False, **EVERYTHING)
    if not HAS_TF_TEXT:  # Plain ops then cut long texts too.
        runs = [part * choose.choice([1, 1, 1, 1, 2, 3, 40]) for part in [*PARTS, "<x>", "c c"] * 3]
        long_texts = ["".join(choose.choices(runs, k=300)) for _ in range(40)]
        side = choose.choice(["left", "right"])
        assert_same(ours, oracle, long_texts, padding=False, max_length=12, truncation_side=side)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("splitting", "model"),
    [("Llama", "ignores merges"), ("Qwen", "has all bytes"), ("Digits True", "lacks bytes")],
)
def test_the_bpe_of_generators_in_plain_ops(splitting, model):
    choose = random.Random(0)
    texts = random_texts(choose, 1500) + random_texts(choose, 1500, [*"a1'sl.  \n\n\t\u0301\u0323"])
    alphabet = [] if model == "lacks bytes" else pre_tokenizers.ByteLevel.alphabet()
    backend = trained(
        models.BPE(ignore_merges=model == "ignores merges"),
        functools.partial(trainers.BpeTrainer, initial_alphabet=alphabet),
        random_texts(choose, 300, choose.sample(PARTS, 30)) if model == "lacks bytes" else texts,
        pre_tokenizer=pre_tokenizers.Sequence([PRE_TOKENIZERS[splitting], PRE_TOKENIZERS["Bytes False False"]]),
    )
    pipeline = json.loads(backend.to_str())
    del pipeline["model"]["merges"][::3]  # No merge then makes these tokens.
    oracle = oracle_of(tokenizers.Tokenizer.from_str(json.dumps(pipeline)))
    ours = portable(tp.Tokenizer.from_tokenizer(oracle))
    assert_same(ours, oracle, texts, padding=False, truncation=False, **EVERYTHING)


@needs_tf_text
def test_the_quick_tour_from_a_file(tmp_path):
    backend = trained(
        models.BPE(unk_token="[UNK]"),
        trainers.BpeTrainer,
        TEXTS[::2],
        pre_tokenizer=PRE_TOKENIZERS["Whitespace"],
        post_processor=TEMPLATE,
    )
    backend.enable_padding(pad_id=1, direction="left")
    backend.enable_truncation(16)
    (tmp_path / "tokenizer.json").write_text(backend.to_str(), encoding="utf-8-sig")
    ours = tp.Tokenizer.from_pretrained(tmp_path / "tokenizer.json")
    assert plain(tp.Tokenizer.from_config(ours.get_config())(TEXTS)["input_ids"]) == [
        row.ids for row in backend.encode_batch(TEXTS)
    ]
    with pytest.raises(ValueError, match="'<pad>' is not in the vocabulary"):
        tp.Tokenizer.from_pretrained(tmp_path / "tokenizer.json", pad_token="<pad>")


def test_bert_from_scratch():
    stages = {"normalizer": normalizers.Sequence([NORMALIZERS[name] for name in ("NFD", "Lowercase", "StripAccents")])}
    stages |= {
        "pre_tokenizer": PRE_TOKENIZERS["Whitespace"],
        "post_processor": TEMPLATE,
        "decoder": decoders.WordPiece(),
    }
    backend = trained(models.WordPiece(unk_token="[UNK]"), trainers.WordPieceTrainer, TEXTS[::2], **stages)
    assert_same(tp.Tokenizer.from_tokenizer(backend), oracle_of(backend), TEXTS, padding=False, **EVERYTHING)


@pytest.mark.parametrize(
    ("stage", "component", "message"),
    [
        ("model", models.BPE({"<0x00>": 0}, [], byte_fallback=True), "byte_fallback.*<0x01>"),
        ("model", models.BPE(dropout=0.1), "dropout"),
        ("model", models.BPE(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        ("model", models.WordLevel(), "model WordLevel"),
        ("normalizer", normalizers.Replace(Regex("a+"), ""), "normalizer Replace"),
        ("normalizer", normalizers.Sequence([normalizers.Nmt()]), "normalizer Nmt"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex("a"), "isolated"), "pre-tokenizer Split"),
        ("pre_tokenizer", pre_tokenizers.UnicodeScripts(), "pre-tokenizer UnicodeScripts"),
        ("post_processor", processors.Sequence([TEMPLATE, TEMPLATE]), "post-processor Sequence"),
        ("decoder", decoders.BPEDecoder(), "decoder BPEDecoder"),
    ],
)
def test_the_rest_is_refused_by_name(stage, component, message):
    backend = tokenizers.Tokenizer(models.BPE())
    setattr(backend, stage, component)
    with pytest.raises(ValueError, match=message):
        tp.Tokenizer.from_tokenizer(backend)
