"""Models and tokenisers from the Hugging Face hub or a folder. No code of theirs is ever run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from feedline.engine.errors import DataError, cause, needs_extra, some

LONGEST = 512  # pieces of text at a time. Attention costs the square of this.


@contextmanager
def loading(source: str) -> Iterator[Any]:
    """Yields transformers."""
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
    """With no source, the weights are random, as a checkpoint is about to bring them."""
    # These settings would fetch code or kernels.
    config = {name: value for name, value in config.items() if not name.endswith(("implementation", "_map", "_config"))}
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with loading(source or "in the checkpoint") as transformers:
        settings = transformers.AutoConfig.for_model(**config)
        if source is None:
            return transformers.AutoModel.from_config(settings, **options)
        level = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # it would list the old last layer, which is not needed
        try:
            model, found = transformers.AutoModel.from_pretrained(
                source, config=settings, use_kernels=False, output_loading_info=True, **options
            )
        finally:
            transformers.logging.set_verbosity(level)
    if lacking := sorted(name for name in found["missing_keys"] if not name.startswith(("pooler.", "decoder."))):
        raise DataError(f"The model {source} lacks the weights {some(lacking)}, which would be left random.")
    return model


def load_tokenizer(source: str) -> dict[str, Any]:
    """As plain values: the tokeniser, the ids that it puts around a text, and how many pieces fit between those."""
    with loading(source) as transformers:
        loaded = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        tokenizer = loaded.backend_tokenizer
    if len(loaded) <= len(loaded.all_special_ids):  # transformers makes an empty one where the files are missing
        raise DataError(f"The model {source} has no tokeniser. Save that in the same folder.")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    sample = tokenizer.encode("a")
    own = [at for at, special in enumerate(sample.special_tokens_mask) if not special]
    before, after = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
    # RoBERTa and its kin have two positions that they never use.
    most = min(loaded.model_max_length, load_config(source).get("max_position_embeddings", LONGEST + 2) - 2, LONGEST)
    around = {"before": before, "after": after, "most_pieces": most - len(before) - len(after)}
    return {"tokenizer": tokenizer.to_str(), "vocab_size": len(loaded), **around}


def load_hearing(source: str) -> dict[str, Any]:
    """How a model for sound wants its waves."""
    with loading(source) as transformers:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
    if type(extractor).__name__ not in ("WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"):
        raise DataError(f"{source} has features of its own. Choose a Whisper, wav2vec 2.0, HuBERT or WavLM model.")
    return {"sample_rate": extractor.sampling_rate, "normalize": getattr(extractor, "do_normalize", False)}
