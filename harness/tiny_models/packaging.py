"""Tiny models in the less usual forms in which real ones are published."""

import json
from importlib.resources import files

from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from harness.tiny_models.family_models import MODELS, template_of
from harness.tiny_models.models import TinyModel, edit

_TEKKEN_TOKENS = 6000


def with_both_tokenizers(folder):
    """Mistral Nemo, with the start of Mistral's `tekken.json` and its conversion."""
    from transformers.integrations.mistral.tokenizer import MistralConverter

    source = files("mistral_common") / "data/tekken_240718.json"
    tekken = json.loads(source.read_bytes())
    tekken["vocab"] = tekken["vocab"][:_TEKKEN_TOKENS]
    tekken["config"]["default_vocab_size"] = _TEKKEN_TOKENS
    folder.mkdir(parents=True)
    (folder / "tekken.json").write_text(json.dumps(tekken))
    tokenizer = MistralConverter(str(folder / "tekken.json")).converted()
    release = MODELS["mistral-nemo"]
    template = template_of("mistral-nemo")
    return TinyModel(folder, tokenizer, template, release.begin, release.ends)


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
