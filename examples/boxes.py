"""Object detection: boxes from Pascal VOC, a torchvision detector, and mean average precision.

    python scripts/train.py --data examples.boxes.VocBoxes --data.root voc --data.target own --data.size '[240, 320]' \
        --data.mean [0] --data.std [1] --data.flip true --data.batch_size 4 --model examples.boxes.Detector \
        --monitor val/map --monitor_mode max --trainer.max_epochs 12

The detector normalises images itself, so a mean of 0 and a standard deviation of 1 hand it pixels from 0 to 1.
"""

from pathlib import Path
from xml.etree import ElementTree

import torch
from lightning import LightningModule
from torchmetrics.detection import MeanAveragePrecision
from torchvision import models, tv_tensors
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator

from feedline import ImageDataModule, Samples

CORNERS = "xmin", "ymin", "xmax", "ymax"


class VocBoxes(ImageDataModule):
    """JPEGImages/ and Annotations/, with train.txt, val.txt and test.txt in ImageSets/Main/."""

    def find_samples(self):
        if self.predicting:  # new images, with no annotations
            return super().find_samples()
        lists = {split: self.root / f"ImageSets/Main/{split}.txt" for split in ("train", "val", "test")}
        rows = [(f"JPEGImages/{name}.jpg", split) for split, path in lists.items() for name in path.read_text().split()]
        ids, splits = zip(*rows, strict=True)
        names = {one.findtext("name") for id in ids for one in self.annotation(id).findall("object")}
        self.classes = self.classes or ["background", *sorted(names)]  # a checkpoint brings its own
        return Samples(id=ids, split=splits, classes=self.classes)

    def annotation(self, id):
        return ElementTree.parse(self.root / "Annotations" / f"{Path(id).stem}.xml")

    def read_target(self, id):
        """As tv_tensors, the boxes follow the resize, the flips and any v2 transform."""
        annotation = self.annotation(id)
        objects = annotation.findall("object")
        corners = [[float(one.findtext(f"bndbox/{key}")) for key in CORNERS] for one in objects]
        boxes = torch.tensor(corners).reshape(-1, 4) - torch.tensor([1, 1, 0, 0])  # VOC counts whole pixels from 1
        size = int(annotation.findtext("size/height")), int(annotation.findtext("size/width"))
        labels = torch.tensor([self.classes.index(one.findtext("name")) for one in objects], dtype=torch.int64)
        return {"boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size), "labels": labels}


class Detector(LightningModule):
    """A Faster R-CNN that is small enough for a CPU. Any other of torchvision's detectors can take its place."""

    def __init__(self, num_classes: int):
        super().__init__()
        backbone = torch.nn.Sequential(*list(models.resnet18().children())[:6])
        backbone.out_channels = 128
        anchors = AnchorGenerator(((16, 48, 96),), ((1.0,),))
        few = {"rpn_post_nms_top_n_train": 200, "rpn_post_nms_top_n_test": 150, "box_batch_size_per_image": 64}
        self.net = FasterRCNN(backbone, num_classes, min_size=240, max_size=320, rpn_anchor_generator=anchors, **few)
        self.mean_ap = MeanAveragePrecision()

    def training_step(self, batch):
        return sum(self.net(batch["input"], batch["label"]).values())

    def validation_step(self, batch):
        self.mean_ap.update(self.net(batch["input"]), batch["label"])

    def on_validation_epoch_end(self):
        split = "test" if self.trainer.testing else "val"
        scores = self.mean_ap.compute()
        self.log_dict({f"{split}/map": scores["map"], f"{split}/map_50": scores["map_50"]})
        self.mean_ap.reset()

    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch):
        """Each image's boxes, in the pixels of its file."""
        found = self.net(batch["input"])
        scales = batch["original_size"] / batch["original_size"].new_tensor(batch["input"].shape[2:])
        return [
            one | {"boxes": one["boxes"] * scale.flip(0).repeat(2)} for one, scale in zip(found, scales, strict=True)
        ]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
