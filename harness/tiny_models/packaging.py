"""Tiny models in the less usual forms in which real ones are published."""

import json
from importlib.resources import files

from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from drystream.core.tokenizer_conversion import KIMI_WORDS
from harness.tiny_models.family_models import (
    MODELS,
    leave_template_to_the_server,
    template_of,
)
from harness.tiny_models.models import TinyModel, edit

_TEKKEN_TOKENS = 6000


def _tekken():
    """The start of Mistral's own."""
    source = files("mistral_common") / "data/tekken_240718.json"
    tekken = json.loads(source.read_bytes())
    tekken["vocab"] = tekken["vocab"][:_TEKKEN_TOKENS]
    tekken["config"]["default_vocab_size"] = _TEKKEN_TOKENS
    return tekken


def with_both_tokenizers(folder):
    """Mistral Nemo, with a `tekken.json` and its conversion."""
    from transformers.integrations.mistral.tokenizer import MistralConverter

    folder.mkdir(parents=True)
    (folder / "tekken.json").write_text(json.dumps(_tekken()))
    tokenizer = MistralConverter(str(folder / "tekken.json")).converted()
    release = MODELS["mistral-nemo"]
    template = template_of("mistral-nemo")
    return TinyModel(folder, tokenizer, template, release.begin, release.ends)


def with_only_tekken(folder):
    model = with_both_tokenizers(folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).unlink()
    return model


def with_only_tiktoken(folder, name):
    """As Kimi is published. Its code would end any process that ran it."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    folder.mkdir(parents=True)
    lines = [f"{each['token_bytes']} {each['rank']}\n" for each in _tekken()["vocab"]]
    file = folder / "tiktoken.model"
    file.write_text("".join(lines))
    (folder / "tokenization_kimi.py").write_text("import os; os.abort()")
    tokenizer = TikTokenConverter(str(file), pattern=KIMI_WORDS).converted()
    release = MODELS[name]
    tokenizer.add_special_tokens([*release.ends, "<gap>", *release.special])
    tokenizer.add_tokens(release.ordinary)
    model = TinyModel(folder, tokenizer, template_of(name), None, release.ends)
    leave_template_to_the_server(model, release)
    declared = {
        number: {"content": token.content, "special": token.special}
        for number, token in tokenizer.get_added_tokens_decoder().items()
        if token.content != "<gap>"
    }
    own = {
        "added_tokens_decoder": declared,
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    }
    edit(folder / "tokenizer_config.json", lambda config: config | own)
    (folder / "tokenizer.json").unlink()
    return model


def declare_tokens_in_the_config(model):
    """Moves the tokens that were added to the vocabulary into tokenizer_config.json."""
    file = model.folder / "tokenizer.json"
    size = Tokenizer.from_file(str(file)).get_vocab_size(with_added_tokens=False)
    added = json.loads(file.read_text())["added_tokens"]
    kept = [token for token in added if token["id"] < size]
    declared = {token.pop("id"): token for token in added if token not in kept}
    edit(file, lambda tokenizer: tokenizer | {"added_tokens": kept})
    edit(
        model.folder / "tokenizer_config.json",
        lambda config: config | {"added_tokens_decoder": declared},
    )


def put_inside_a_vision_model(model):
    """Its modules then have a prefix, and its config leaves sizes to defaults."""

    def wrapped(text_config):
        del text_config["max_position_embeddings"]
        return {
            "architectures": ["LlavaForConditionalGeneration"],
            "model_type": "llava",
            "text_config": text_config,
        }

    edit(model.folder / "config.json", wrapped)
    file = model.folder / "model.safetensors"
    weights = {f"language_model.{name}": each for name, each in load_file(file).items()}
    save_file(weights, file)
