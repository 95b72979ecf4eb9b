"""Pretrained bodies for texts and clips. All but the last test build theirs on the spot."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import command, metrics, needs, read_csv, ready, trainer, weights, write_table

import feedline
from feedline import DataError
from feedline.engine.loading.job import Job
from feedline.extras.pretrained.sequences.nets import WhisperNet

transformers = pytest.importorskip("transformers")
soundfile = pytest.importorskip("soundfile")
FILLERS = [a + b for a in "bcdfg" for b in "aeiou"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TEXT = ["--config", "configs/pretrained-text.yaml", "--data.root", "texts.csv"]
AUDIO = ["--config", "configs/pretrained-audio.yaml", "--data.root", "clips"]
FOLDER = ["--model.weights", "weights", "--model.lr", 0.05, "--trainer.max_epochs", 6]


def bert():
    torch.manual_seed(0)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "Good", "bad", "##ly", *FILLERS]
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)}, do_lower_case=False)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=20, **SMALL))
    model.embeddings.word_embeddings.weight.data[5:8] *= 100  # in place of pretraining
    model.embeddings.word_embeddings.weight.data[9:, 3:] = 0
    for part in (tokenizer, model):
        part.save_pretrained("weights")
    return tokenizer, model.eval()


def whisper():
    torch.manual_seed(0)
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = transformers.WhisperConfig(d_model=16, encoder_layers=1, decoder_layers=1, init_std=0.1, **heads)
    config.update({"vocab_size": 4, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0})
    parts = transformers.WhisperFeatureExtractor(), transformers.WhisperModel(config).eval()
    for part in parts:
        part.save_pretrained("weights")
    return parts


def wav2vec():
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(conv_dim=[16] * 7, num_conv_pos_embedding_groups=2, **SMALL)
    for part in (transformers.Wav2Vec2FeatureExtractor(), transformers.Wav2Vec2Model(config)):
        part.save_pretrained("weights")


def texts(lengths=(2, 6), cues=("good", "bad"), labels=("0", "1"), count=60):
    """The last word tells the label."""
    random = np.random.default_rng(0)
    rows = [
        (" ".join([*random.choice(FILLERS, random.integers(*lengths)), cues[n % 2]]), labels[n % 2])
        for n in range(count)
    ]
    write_table("texts.csv", [("text", "label"), *rows])
    return [text for text, _ in rows]


def clips():
    random = np.random.default_rng(0)
    for n in range(30):
        name, pitch = [("low", 200), ("high", 2500)][n % 2]
        times = np.arange(random.integers(900, 2400)) / 8000
        Path("clips", name).mkdir(parents=True, exist_ok=True)
        wave = np.sin(2 * np.pi * (pitch + 3 * n) * times) / 2 + random.normal(0, 0.02, len(times))
        soundfile.write(f"clips/{name}/{n}.wav", wave, 8000)


def predicts_as_it_scored(inputs, monkeypatch):
    """With neither the folder nor a network, and in other batches."""
    shutil.rmtree("weights")
    monkeypatch.setattr("socket.socket.connect", None)
    command("predict", "run/checkpoints/best.ckpt", inputs, "--data.batch_size", 3)
    now, lines = {line["id"]: line for line in read_csv("predictions.csv")}, read_csv("run/predictions.csv")
    assert lines
    for line in lines:
        name, then = ("confidence", line["confidence"]) if line.get("confidence") else ("label", line["prediction"])
        assert float(now[line["id"]][name]) == pytest.approx(float(then), abs=2e-4)


def test_a_text_gets_the_features_that_transformers_gives_it_and_is_standardised_by_training_rows():
    (tokenizer, body), written, model = (
        bert(),
        texts(cues=("Good", "badly")),
        feedline.PretrainedText(weights="weights"),
    )
    data = feedline.TextDataModule("texts.csv", **model.preprocessing)
    trainer().fit(model, data)
    with torch.no_grad():
        wanted = torch.cat([body(**tokenizer(text, return_tensors="pt"))[0].mean(dim=1) for text in written])
        (batch,) = data.test_dataloader()
        assert torch.allclose(
            model.net.features(batch["input"], batch["length"])[:, 16:], wanted[batch["row"]], atol=1e-5
        )
    assert torch.allclose(model.net.head.mean[16:], wanted[data.for_training().rows_in("train")].mean(dim=0), atol=1e-5)


def test_a_clip_of_thirty_seconds_gets_the_states_that_transformers_gives_it():
    from feedline.extras.pretrained.sequences.nets import WhisperNet

    (extractor, body), wave = whisper(), torch.randn(1, 480_000) / 10
    wave[:, :200] = wave[:, -200:] = 0  # past the ends, transformers mirrors a wave, and we add silence
    with torch.no_grad():
        wanted = body.encoder(extractor(wave.numpy(), sampling_rate=16_000, return_tensors="pt").input_features)[0]
        states, _ = WhisperNet(body, 2, False).states(wave.view(1, 3000, 160), torch.tensor([3000]))
    assert torch.allclose(states[..., 16:], wanted, atol=5e-3)


@pytest.mark.parametrize(("target", "score"), [("class", "accuracy"), ("labels", "macro_f1"), ("numbers", "r2")])
@pytest.mark.slow
def test_texts_longer_than_the_body_takes_are_learnt_and_predicted_whole(target, score, monkeypatch):
    bert()
    texts(lengths=(17, 31), labels=("1", "1;2") if target == "labels" else ("0", "1"), count=120)
    command("train", *TEXT, *FOLDER, "--data.target", target, "--data.batch_size", 16, "--out", "run")
    assert metrics("run")["test"][score] > 0.7
    predicts_as_it_scored("texts.csv", monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("body", [whisper, wav2vec])
def test_clips_are_learnt_and_predicted_whole_and_split_as_for_any_model(body, monkeypatch):
    body(), clips()
    command("train", *AUDIO, *FOLDER, "--data.max_length", 20, "--out", "run")
    command("audit", "--config", "configs/audio.yaml", "--data.root", "clips", "--data.max_length", 20, "--out", "own")
    assert metrics("run")["test"]["accuracy"] == 1 and read_csv("run/split.csv") == read_csv("own/split.csv")
    predicts_as_it_scored("clips", monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "make", "line"), [(bert, texts, TEXT), (whisper, clips, AUDIO), (wav2vec, clips, AUDIO)]
)
@needs("shards")
def test_fine_tuning_from_shards_moves_every_weight_of_the_body(body, make, line):
    body(), make()
    command("pack", *line, "--model.weights", "weights", "--out", "shards")
    for rate in (0, 1e-3):
        options = ["--model.body_lr", rate, "--model.weight_decay", 0, "--trainer.max_epochs", 2, "--out", rate]
        command("train", "--config", "configs/shards.yaml", "--data.root", "shards", *options)
    frozen, tuned = weights("0"), weights("0.001")
    assert not [name for name in frozen if name.startswith("net.body") and torch.equal(frozen[name], tuned[name])]


MINE = """
from feedline import AudioDataModule, TextDataModule
import soundfile

class Words(TextDataModule):
    def read_target(self, id):
        return ["cue" if word in ("Good", "badly") else "other" for word in self.read(id).split()]

class Frames(AudioDataModule):
    def read_target(self, id):
        return [id.split("/")[0]] * (soundfile.info(self.root / id).frames // 80 + 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("body", "line", "module"), [(bert, TEXT, "Words"), (whisper, AUDIO, "Frames")])
def test_each_word_or_frame_gets_a_class(body, line, module):
    body(), clips(), texts(cues=("Good badly ba", "badly bo"))
    Path("mine.py").write_text(MINE)
    command(
        "train",
        *line,
        *FOLDER,
        "--data",
        f"mine.{module}",
        "--data.target",
        "steps",
        "--data.batch_size",
        4,
        "--out",
        "run",
    )
    assert metrics("run")["test"]["macro_f1"] > 0.95


@pytest.mark.parametrize("asked", [{}, {"hiss": True}, {"decibels": 6}, {"stretch": 0.2}])
def test_waves_are_augmented_if_that_is_asked_for(asked):
    clips()
    data = ready(feedline.AudioDataModule("clips", waves=True, **asked))
    made = [data.for_training().batches(split).make(Job(np.arange(8), (0,)))["input"] for split in ("train", "val")]
    same = torch.equal(*made)
    assert (not same) == bool(asked) == feedline.PretrainedAudio().pretrained.is_augmented(data)


@pytest.mark.slow
def test_no_code_of_a_model_is_run_and_what_it_lacks_is_named():
    bert(), texts()
    Path("weights/own.py").write_text("open('ran', 'w')")
    config = json.loads(Path("weights/config.json").read_text())
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    for change, message in [(own, "cannot be loaded"), ({"num_hidden_layers": 2}, "lacks the weights")]:
        Path("weights/config.json").write_text(json.dumps(config | change))
        with pytest.raises(SystemExit, match=message):
            command("train", *TEXT, *FOLDER)
    assert not Path("ran").exists()
    with pytest.raises(DataError, match=r"model\.preprocessing"):
        trainer().fit(feedline.PretrainedText(weights="weights"), feedline.TextDataModule("texts.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(("make", "line"), [(texts, TEXT), (clips, AUDIO)])
def test_the_configs_run_with_weights_from_the_hub(make, line):
    make()
    command("train", *line, "--trainer.max_epochs", 5, "--out", "run")
    assert metrics("run")["test"]["accuracy"] == 1


@pytest.mark.slow
def test_whisper_hears_the_same_under_bf16_true(monkeypatch):
    whisper(), clips()
    heard, log_mel = {}, WhisperNet.log_mel
    for precision in ("32-true", "bf16-true"):
        seen = heard[precision] = []
        monkeypatch.setattr(WhisperNet, "log_mel", lambda *given, seen=seen: seen.append(log_mel(*given)) or seen[-1])
        model = feedline.PretrainedAudio(weights="weights", body_lr=1e-4)
        trainer(precision=precision).fit(model, feedline.AudioDataModule("clips", **model.preprocessing))
    for exact, rounded in zip(*heard.values(), strict=True):
        assert torch.equal(exact.bfloat16(), rounded)
