import pytest
import torch
from makers import image_folders, images, trainer

from feedline import Classifier
from feedline.models.cnn import SmallCNN
from feedline.models.sequence import SequenceNet


@pytest.mark.parametrize("shape", [(), (5,), "tokens"])
def test_a_row_scores_the_same_alone_and_in_a_padded_batch(shape):
    torch.manual_seed(0)
    if shape == "tokens":
        net, batch = SequenceNet(3, vocab_size=20), torch.randint(20, (6, 40))
    else:
        net, batch = SequenceNet(3, *shape), torch.randn(6, 40, *shape)
    lengths = torch.tensor([1, 2, 7, 16, 33, 40])
    together = net.eval()(batch, lengths)  # what lies beyond each length is not even zero
    for row, length in enumerate(lengths):
        torch.testing.assert_close(net(batch[row : row + 1, :length])[0], together[row], atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [1, 5, 8, 33, 224])
def test_the_cnn_takes_any_size(size):
    assert SmallCNN(3, size, 4, width=4)(torch.randn(2, 3, size, size + 3)).shape == (2, 4)


@pytest.mark.parametrize(("device", "channels_last"), [("cpu", True), ("mps", False)])
def test_apple_gpus_get_no_channels_last(device, channels_last):
    class On(torch.Tensor):
        pass

    On.device, net, layouts = torch.device(device), SmallCNN(3, 8, 2, width=4), []
    net.body.register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].stride(1) == 1))
    net(torch.randn(2, 3, 8, 8).as_subclass(On))
    assert layouts == [channels_last]


def test_a_state_dict_brings_the_sizes_of_its_network():
    model, fresh, inputs = Classifier(width=4), Classifier(width=4), torch.randn(2, 3, 16, 16)
    trainer().fit(model, images(image_folders()))
    torch.save(model.state_dict(), "weights.pt")
    fresh.load_state_dict(torch.load("weights.pt", weights_only=True))
    assert torch.equal(fresh.eval()(inputs), model.eval()(inputs))


def test_balancing_by_loss_weights_each_row_by_its_class():
    module = images(image_folders(counts=(24, 6)), balance="loss")
    model = Classifier(width=4, label_smoothing=0)
    trainer().fit(model, module)
    batch = next(iter(module.val_dataloader()))
    each = torch.nn.functional.cross_entropy(model.eval()(batch["input"]), batch["label"], reduction="none")
    model.log = lambda *_, **__: None
    torch.testing.assert_close(model.training_step(batch, 0), (each * module.class_weights[batch["label"]]).mean())
    assert module.class_weights[1] > 3 * module.class_weights[0]


def test_the_classifier_loads_from_its_checkpoint_without_the_data():
    model, runner = Classifier(width=4), trainer()
    runner.fit(model, images(image_folders()))
    runner.save_checkpoint("a.ckpt")
    inputs = torch.randn(2, 3, 16, 16)
    assert torch.equal(
        Classifier.load_from_checkpoint("a.ckpt", weights_only=True).eval()(inputs), model.eval()(inputs)
    )
