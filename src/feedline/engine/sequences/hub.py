"""Load models and tokenisers from the Hugging Face hub or a folder. Remote code is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from feedline.engine.errors import DataError, cause, needs_extra, some

MAX_TOKENS = 512  # tokens at a time. The cost of attention grows with its square.


@contextmanager
def loading(source: str) -> Iterator[Any]:
    """Yield the `transformers` module, and turn any failure to load `source` into a `DataError`."""
    with needs_extra("pretrained"):
        import transformers
    try:
        yield transformers
    except Exception as error:  # an unknown name, a folder without its files, or no way to the hub
        raise DataError(
            f"The model {source} cannot be loaded ({cause(error)[:300]}). Check its name, or give a folder as weights."
        ) from None


def load_config(source: str) -> dict[str, Any]:
    with loading(source) as transformers:
        return dict(transformers.AutoConfig.from_pretrained(source, trust_remote_code=False).to_diff_dict())


def load_model(config: dict[str, Any], source: str | None = None) -> Any:
    """Build a model with the weights of `source` or, with no source, random ones for a checkpoint to replace."""
    # These settings would fetch code or kernels.
    config = {name: value for name, value in config.items() if not name.endswith(("implementation", "_map", "_config"))}
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with loading(source or "in the checkpoint") as transformers:
        settings = transformers.AutoConfig.for_model(**config)
        if source is None:
            return transformers.AutoModel.from_config(settings, **options)
        level = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # it would warn of the pretrained head, which is not needed
        try:
            model, loading_info = transformers.AutoModel.from_pretrained(
                source, config=settings, use_kernels=False, output_loading_info=True, **options
            )
        finally:
            transformers.logging.set_verbosity(level)
    missing = sorted(name for name in loading_info["missing_keys"] if not name.startswith(("pooler.", "decoder.")))
    if missing:
        raise DataError(f"The model {source} lacks the weights {some(missing)}, which would be left random.")
    return model


def load_tokenizer(source: str) -> dict[str, Any]:
    """Load a tokeniser as plain values that a checkpoint can hold.

    Returns `tokenizer` (its JSON), `vocab_size`, `before` and `after` (the ids of the special tokens around a text),
    and `most_pieces` (how many tokens fit between those).
    """
    with loading(source) as transformers:
        loaded = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        tokenizer = loaded.backend_tokenizer
    if len(loaded) <= len(loaded.all_special_ids):  # transformers makes an empty one where the files are missing
        raise DataError(f"The model {source} has no tokeniser. Save that in the same folder.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    sample = tokenizer.encode("a")
    text_positions = [at for at, special in enumerate(sample.special_tokens_mask) if not special]
    before = sample.ids[: text_positions[0]]
    after = sample.ids[text_positions[-1] + 1 :]
    # RoBERTa and similar models have two positions that they never use.
    positions = load_config(source).get("max_position_embeddings", MAX_TOKENS + 2) - 2
    max_length = min(loaded.model_max_length, positions, MAX_TOKENS)
    around = {"before": before, "after": after, "most_pieces": max_length - len(before) - len(after)}
    return {"tokenizer": tokenizer.to_str(), "vocab_size": len(loaded), **around}


def load_audio_settings(source: str) -> dict[str, Any]:
    """The `sample_rate` that an audio model expects, and whether to `normalize` each waveform for it."""
    with loading(source) as transformers:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
    if type(extractor).__name__ not in ("WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"):
        raise DataError(f"{source} has features of its own. Choose a Whisper, wav2vec 2.0, HuBERT or WavLM model.")
    return {"sample_rate": extractor.sampling_rate, "normalize": getattr(extractor, "do_normalize", False)}
