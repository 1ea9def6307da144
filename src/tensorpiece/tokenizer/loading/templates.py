"""Reads and writes the reference's post-processor."""

import dataclasses

from tensorpiece.tokenizer.spec import Frame, Settings, Template, bert_template, unsupported


def parts_of(settings: Settings | None) -> list[Settings]:
    """The components of a stage in order, however its Sequences nest."""
    if settings is None or settings["type"] != "Sequence":
        return [settings] if settings else []
    return [part for value in settings.values() if isinstance(value, list) for item in value for part in parts_of(item)]


def read_template(post_processor: Settings | None) -> Template:
    parts = parts_of(post_processor)
    trimming = [part for part in parts if part.get("trim_offsets")]
    framing = [part for part in parts if part["type"] != "ByteLevel"]
    # A processor after a template would see each of its pieces as a text.
    if len(trimming) > 1 or (framing and framing != parts[-1:]):
        raise unsupported(f"the post-processor Sequence of {[part['type'] for part in parts]}")
    template = _framed_by(framing[0]) if framing else bert_template(None, None)
    if not trimming:
        return template
    return dataclasses.replace(template, trim_offsets=True, keep_first_space=trimming[0]["add_prefix_space"])


def _framed_by(settings: Settings) -> Template:
    if settings["type"] == "TemplateProcessing":
        table = settings["special_tokens"]
        return Template(_frame(settings["single"], table, "A"), _frame(settings["pair"], table, "AB"))
    if settings["type"] not in ("BertProcessing", "RobertaProcessing"):
        raise unsupported(f"the post-processor {settings['type']}")
    bert = bert_template(settings["cls"][1], settings["sep"][1])
    if settings["type"] == "BertProcessing":
        return bert
    start, end = bert.single.runs
    return Template(bert.single, Frame((start, end * 2, end), ((0,), (0, 0), (0,)), (0, 0)), retypes_windows=True)


def _frame(pieces: list[Settings], table: Settings, expected_texts: str) -> Frame:
    texts = [piece["Sequence"] for piece in pieces if "Sequence" in piece]
    order = "".join(text["id"] for text in texts)
    if order != expected_texts:
        raise unsupported(f"a TemplateProcessing that lays out {order!r} where {expected_texts!r} is usual")
    runs: list[tuple[int, ...]] = [()]
    run_types: list[tuple[int, ...]] = [()]
    for piece in pieces:
        if special := piece.get("SpecialToken"):
            ids = tuple(table[special["id"]]["ids"])
            runs[-1] += ids
            run_types[-1] += (special["type_id"],) * len(ids)
        else:
            runs.append(())
            run_types.append(())
    return Frame(tuple(runs), tuple(run_types), tuple(text["type_id"] for text in texts))


def template_processor(single: Frame, pair: Frame, tokens: list[str | None]) -> Settings:
    """The post-processor of a tokenizer.json that puts these special tokens around texts. `tokens` spells each id."""

    def pieces(frame: Frame) -> list[Settings]:
        listed: list[Settings] = []
        for place, (run, types) in enumerate(zip(frame.runs, frame.run_types, strict=True)):
            for token_id, type_id in zip(run, types, strict=True):
                listed.append({"SpecialToken": {"id": tokens[token_id], "type_id": type_id}})
            if place < len(frame.text_types):
                listed.append({"Sequence": {"id": "AB"[place], "type_id": frame.text_types[place]}})
        return listed

    ids = sorted({token_id for frame in (single, pair) for run in frame.runs for token_id in run})
    special_tokens = {tokens[each]: {"id": tokens[each], "ids": [each], "tokens": [tokens[each]]} for each in ids}
    return {
        "type": "TemplateProcessing",
        "single": pieces(single),
        "pair": pieces(pair),
        "special_tokens": special_tokens,
    }
