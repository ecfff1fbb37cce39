"""A seed repeats its reply, however the engine divides the work."""

from concurrent.futures import ThreadPoolExecutor


def tokens(server, prompt, seed, count=12):
    body = {
        "prompt": prompt,
        "seed": seed,
        "temperature": 0.8,
        "max_tokens": count,
        "ignore_eos": True,
    }
    return server.post("/completion", **body, return_tokens=True)["tokens"]


def test_a_seeded_prompt_that_is_split_over_steps(fragile):
    engines = fragile.descendants("VLLM::EngineCore")
    prompt = [300 + index % 47 for index in range(6000)]
    in_several_steps = tokens(fragile, prompt, seed=1)
    from_the_cache_in_one = tokens(fragile, prompt, seed=1)
    assert in_several_steps == from_the_cache_in_one != tokens(fragile, prompt, seed=2)
    assert fragile.descendants("VLLM::EngineCore") == engines


def test_seeded_requests_that_preempt_one_another(pieces):
    prompts = [
        [300 + (index * step) % 47 for index in range(250)] for step in range(1, 5)
    ]
    with ThreadPoolExecutor(4) as pool:
        together = list(
            pool.map(lambda prompt: tokens(pieces, prompt, seed=1, count=150), prompts)
        )
    assert together == [tokens(pieces, prompt, seed=1, count=150) for prompt in prompts]
