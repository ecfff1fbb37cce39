"""Shared servers.

Asking for one stops the one before it, since each worker has only a core or so.
"""

import json
from functools import partial

import pytest

from benchmarks.extremes import FUZZING_KEYS
from harness.clients.floods import key_flags
from harness.data import SHARED, cases
from harness.servers import gpu_build
from harness.servers.collector import Collector
from harness.servers.server import PUPPET, NamedModel, Server
from harness.tiny_models import adapters, family_models, models, packaging, vision
from tests.conftest import MORE_RELEASES, RELEASES

API_KEY = "correct horse"
ORIGIN = "https://chat.example"
STALL_TIMEOUT = 5
KEYS = key_flags(
    {
        "heavy": {},
        "light": {},
        "urgent": {"priority": -1},
        "capped": {"max_ongoing_requests": 4},
        "two-a-minute": {"requests_per_minute": 2},
        "metered": {"tokens_per_minute": 60},
        "debtor": {"tokens_per_minute": 60},
    }
)
SMOL_FLAGS = (
    "--revision",
    models.SMOL_COMMIT,
    "--dry-multiplier",
    "0.8",
    "--dry-sequence-breaker",
    r"\n",
)
PROCESSED_LOGPROBS = ("--engine-arg", "logprobs_mode=processed_logprobs")


def _template(name, own):
    """The publisher's template where it is at hand.

    The unit tests always cover our own.
    """
    path = SHARED / "templates" / name
    return path if path.exists() else models.TEMPLATES / own


def _traced_server(*arguments, environment, **options):
    collector = Collector()
    environment = collector.environment | environment
    server = Server(*arguments, environment=environment, **options)
    server.collector = collector
    return server


def _smol(folder):
    return Server(folder, *SMOL_FLAGS, *PROCESSED_LOGPROBS)


def _smol_on_v2(folder):
    few = ("--scaling", "model.max_ongoing_requests=16")
    return gpu_build.server(folder, *SMOL_FLAGS, *PROCESSED_LOGPROBS, *few)


def _gemma4(folder):
    model = models.gemma4(
        folder / "model", _template("gemma4-31b.jinja", "gemma4.jinja")
    )
    restrictions = [
        "--banned-string",
        "a tapestry, woven",
        "--reasoning-budget",
        300,
        "--max-rewinds",
        8,
    ]
    switches = ["--playground", "false", "--prefill-assistant", "true"]
    return Server(folder, *PUPPET, *restrictions, *switches, model=model)


def _qwen3(folder):
    model = models.qwen3(folder / "model", _template("qwen3.jinja", "qwen3.jinja"))
    own_template = model.folder / "chat_template.jinja"
    template = own_template.rename(folder / "replacement.jinja")
    template.write_text("{{ motto if shows_motto }}" + template.read_text())
    own_template.write_text(
        "{{ raise_exception('this template should have been replaced') }}"
    )
    config = folder / "config.yaml"
    config.write_text(
        f"keep_alive_interval: 0.3\nsend_timeout: 2\nallowed_origins: {ORIGIN}"
    )
    return _traced_server(
        folder,
        *PUPPET,
        "--config",
        config,
        *("--served-model-name", "tiny", "tiny-latest"),
        *("--chat-template", template),
        *("--default-chat-template-kwargs", '{"motto": "Be brief."}'),
        model=model,
        environment={"OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=tests"},
    )


def _pieces(folder):
    # Nine blocks hold one full context, so a few long requests preempt one another.
    cramped = ["--engine-arg", "num_gpu_blocks_override=9"]
    return Server(
        folder,
        *PUPPET,
        *cramped,
        *key_flags(FUZZING_KEYS),
        "--allowed-origins",
        ORIGIN,
        model=models.pieces(folder / "model"),
        api_key=API_KEY,
    )


def _speculating(folder):
    model = models.pieces(folder / "model", context=256)
    tuned = adapters.adapter(folder / "tuned", model, head=True)
    return gpu_build.server(
        folder,
        *("--alias", "base", "--adapters", f"tuned={tuned}"),
        *("--engine-arg", "max_loras=1", "--engine-arg", "max_lora_rank=8"),
        *gpu_build.PUPPET,
        *(
            "--engine-arg",
            "max_num_seqs=4",
            "--engine-arg",
            "max_num_batched_tokens=256",
        ),
        *(
            "--speculative-config",
            '{"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}',
        ),
        *("--speculative-config", "prompt_lookup_min=1"),
        *key_flags(FUZZING_KEYS),
        model=model,
        api_key=API_KEY,
    )


def _windowed(folder):
    """The GPU build, with a sliding window and an adapter of the outermost layers."""
    model = models.pieces(folder / "model", context=512, window=32)
    tuned = adapters.adapter(folder / "tuned", model, head=True, embeddings=True)
    return gpu_build.server(
        folder,
        *gpu_build.PUPPET,
        *("--alias", "base", "--adapters", f"tuned={tuned}"),
        *("--engine-arg", "max_lora_rank=8", "--engine-arg", "block_size=32"),
        *("--scaling", "model.max_ongoing_requests=6"),
        model=model,
    )


def _fragile(folder):
    queues = [
        "--scaling",
        "model.max_ongoing_requests=16",
        "--scaling",
        "model.max_queued_requests=16",
    ]
    impatient = ["--stall-timeout", STALL_TIMEOUT, "--keep-alive-interval", 1]
    model = models.pieces(folder / "model", context=8192)
    tuned = [
        "--adapters",
        f"tuned={adapters.adapter(folder / 'tuned', model)}",
        f"--adapters=other={adapters.adapter(folder / 'other', model)}",
        *("--engine-arg=max_lora_rank=8", "--engine-arg=max_loras=1"),
    ]
    small_steps = "--engine-arg=max_num_batched_tokens=256"
    flags = [*PUPPET, *queues, *impatient, *tuned, small_steps, *KEYS]
    return Server(folder, *flags, model=model, api_key=API_KEY)


def _media(folder):
    """A vision model, an embedding model and a reranker. The last starts from zero."""
    model = vision.seeing(folder / "model")
    steered = {
        "logits_processors": "harness.puppets.puppet:Puppet",
        "logprobs_mode": "processed_logprobs",
        # As on a GPU under Gemma, an image is read in one step.
        "disable_chunked_mm_input": True,
        "mm_processor_cache_gb": 0.1,
    }
    entries = {
        "seeing": {"model": str(model.folder), "engine_args": steered},
        "embedder": models.EMBEDDER,
        "reranker": models.RERANKER | {"scaling": {"model": {"min_replicas": 0}}},
    }
    server = _traced_server(
        folder,
        *("--models", json.dumps(entries)),
        *("--dry-sequence-breaker", r"\n"),  # the other two have no such token
        *("--image-hosts", "127.0.0.1", "--image-timeout", 1),
        *("--cold-start-timeout", 180),
        *KEYS,
        api_key=API_KEY,
        environment={"OTEL_SERVICE_NAME": "media"},
    )
    server.model = model
    return server


STARTERS = {
    start.__name__[1:]: start
    for start in (
        _smol,
        _gemma4,
        _qwen3,
        _pieces,
        _speculating,
        _smol_on_v2,
        _windowed,
        _fragile,
        _media,
    )
}


def _release(name, folder):
    if name == "mistral-nemo":
        return packaging.with_both_tokenizers(folder)
    if name.startswith("kimi"):
        return packaging.with_only_tiktoken(folder, name)
    if name == "only-tekken":
        return packaging.with_only_tekken(folder)
    return family_models.build(name, folder)


def _vision_model_with_adapters(folder, model):
    stray = ["decoder.layers.0.self_attn.k_proj"]
    modules = {
        "text-only": adapters.MODULES,
        "prefixed": [f"language_model.{name}" for name in adapters.MODULES],
        "stray": stray,
        "half-stray": adapters.MODULES + stray,
    }
    paths = {
        name: str(adapters.adapter(folder / name, model, modules=names))
        for name, names in modules.items()
    }
    paths["strict"] = {"path": paths["text-only"], "strict_tools": True}
    packaging.put_inside_a_vision_model(model)
    return {"adapters": paths, "engine_args": {"max_lora_rank": 8}}


def _releases(names, folder):
    """A model for each. Only the one in use keeps an engine, to spare memory."""
    built = {name: _release(name, folder / name) for name in names}
    packaging.declare_tokens_in_the_config(built["deepseek-v4"])
    entries = {name: {"model": str(model.folder)} for name, model in built.items()}
    entries["mistral-nemo"]["engine_args"] = {"tokenizer_mode": "mistral"}
    entries["llama3.1"] |= _vision_model_with_adapters(folder, built["llama3.1"])
    server = Server(
        folder,
        *PUPPET,
        *("--models", json.dumps(entries)),
        "--scaling=model.min_replicas=0",
        "--scaling=model.downscale_delay_s=10",
        "--cold-start-timeout=180",
    )
    server.releases = built
    return server


def _server_fixture(name):
    return pytest.fixture(name=name)(lambda servers: servers.get(name, STARTERS[name]))


smol, gemma4, qwen3, pieces, speculating, smol_on_v2, windowed, fragile, media = map(
    _server_fixture, STARTERS
)


@pytest.fixture
def server(request, servers):
    """Parametrise it indirectly with the name of a server or of a release."""
    name = request.param
    names = RELEASES + MORE_RELEASES * request.config.getoption("--every-case")
    if name in names:
        shared = servers.get("releases", partial(_releases, names))
        return NamedModel(shared, name, shared.releases[name])
    return servers.get(name, STARTERS[name])


on_both_runners = pytest.mark.parametrize(
    "server", ["smol", "smol_on_v2"], indirect=True
)


@pytest.fixture
def recorded_cases(request):
    """Only --full runs them all, and not under Triton's slow interpreter."""
    is_interpreted = request.node.callspec.params["server"] == "smol_on_v2"
    wanted = "--every-case" if is_interpreted else "--full"
    step = 1 if request.config.getoption(wanted) else 4
    return lambda name: cases(name)[::step]
