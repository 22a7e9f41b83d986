"""Predicting with a meta-trained prototype network, a class at a time, and fine-tuning it on the supports."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.errors import FewShotError
from napari_fewshot.gp import Posterior
from napari_fewshot.image import Image
from napari_fewshot.io.manifest import Options
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.recipes.affine_head import halved, places
from napari_fewshot.recipes.base_model import BaseModel, Started
from napari_fewshot.recipes.prototype_net import PrototypeNet, Seen
from napari_fewshot.recipes.volume_course import TUNING_RATE, Subject, VolumeCourse, box_of, on_box, one_hot, one_way
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.volumes import regression
from napari_fewshot.volumes.cells import Cells
from napari_fewshot.volumes.grid import resize
from napari_fewshot.volumes.output import STEEPNESS, on_voxels
from napari_fewshot.volumes.scan import Scan
from napari_fewshot.volumes.support import VolumeSupport, as_query, image_key, taught_classes

_INDUCING, _REACH = 512, 0.35  # the GP's length in space, in halves of the box


@dataclass(frozen=True, eq=False)
class _Fit:
    supports: list[VolumeSupport]
    classes: tuple[int, ...]
    network: Started
    subjects: list[tuple[Subject, Seen]]
    posterior: Posterior


class PrototypeModel(BaseModel):
    build, prepare = PrototypeNet, VolumeSupport
    _fit: _Fit | None = None

    @torch.no_grad()
    def fit(self, supports: list[VolumeSupport], monitor: Monitor) -> _Fit:
        old, network, design = self._fit, self.in_use, self.design
        if old and old.network is network and [own.key for own in old.supports] == [own.key for own in supports]:
            return old
        classes = taught_classes(supports)
        if len(supports[0].voxels) != design.channels:
            raise FewShotError(f"The base is for {design.channels} channel(s), not {len(supports[0].voxels)}.")
        if design.variant == "supervised" and (others := set(classes) - set(design.classes)):
            raise FewShotError(f"A supervised base finds only the classes that it was trained on, not {min(others)}.")
        subjects = []
        for done, support in enumerate(supports):
            monitor.report(Progress("Reading the supports", done / len(supports)))
            scan = Scan(support.voxels, support.geometry, design.normal)
            subject = Subject.of(scan, support.positions(design.normal, classes), design)
            subjects.append((subject, self._look(network, subject.table)))
        if not any((subject.labels > 0).any() for subject, _ in subjects):
            raise FewShotError("No structure of the supports shows on the base's grid: are they of its anatomy?")
        shares = torch.cat([halved(one_hot(subject.labels, len(classes) + 1)) for subject, _ in subjects])
        table, known = torch.cat([self._inputs(seen) for _, seen in subjects]), shares.sum(-1, keepdim=True)
        posterior = regression.condition(Cells.of(table), shares / known.clamp(min=1e-6), known, _INDUCING, self.seed)
        self._fit = _Fit(supports, classes, network, subjects, posterior)
        return self._fit

    @torch.no_grad()
    def fine_tune(self, supports: list[VolumeSupport], budget: Budget | None, monitor: Monitor) -> TrainingSummary:
        """The base's own segmentation of the supports stands in for their base classes, which keeps the alignment."""
        if self.design.variant == "supervised":
            raise FewShotError("A supervised base learns nothing from supports, so it cannot be fine-tuned.")
        fit, subjects = self.blank().fit(supports, monitor), []
        for subject, seen in fit.subjects:
            subjects.append(subject if seen.shares is None else replace(subject, base=seen.shares.argmax(-1).cpu()))
        tuned = self.new_network(fit.classes, self.design.channels, monitor)
        return self.teach(tuned, VolumeCourse(tuned.unet, self.design, subjects, [], TUNING_RATE), budget, monitor)

    @torch.no_grad()
    def predict(self, fit: _Fit, image: Image, align: bool, monitor: Monitor) -> Prediction:
        (voxels, geometry), box, normal = as_query(image, fit.supports[0]), box_of(self.design), self.design.normal
        scan = Scan(voxels, geometry, normal)
        seen = self._look(fit.network, on_box(scan, box))
        odds = self._odds(fit, seen if align else replace(seen, matrix=None), align, monitor).cpu()
        maps = regression.regress(fit.posterior, Cells.of(self._inputs(seen)))
        # From the box to the part of the scan that it covers, on cells of about the same size.
        block = scan.block(box.centre, box.size)
        grid = scan.grid_of(block)
        points = grid.cut((grid.size / box.spacing).round().clamp(min=2).tolist()).points()
        tables = F.pad(odds, (1, 0)) / STEEPNESS, maps.mean, maps.variance
        key = image_key(voxels, geometry)
        own = next((one for one in fit.supports if one.image_key == key and not one.is_complete), None)
        paint = own.positions(normal, fit.classes) if own else None
        result = on_voxels(scan, block, regression.Maps(*(box.read(table, points) for table in tables)), paint)
        return Prediction(fit.classes, *result, Image(voxels, "CZYX", geometry=geometry), Options(mode="volume"))

    def _odds(self, fit: _Fit, query: Seen, align: bool, monitor: Monitor) -> Tensor:
        """A table of each class's log odds. Where no window of a class reaches, it is as unlikely as can be."""
        if self.design.variant == "supervised" and query.shares is not None:
            wanted = query.shares[..., [self.design.classes.index(value) + 1 for value in fit.classes]]
            return wanted.clamp(min=1e-6).log() - (1 - wanted.sum(-1, keepdim=True)).clamp(min=1e-6).log()
        total, reach = 0, 0
        for done, (subject, seen) in enumerate(fit.subjects):
            monitor.report(Progress("Comparing", done / len(fit.subjects)))
            labels = subject.labels.to(query.features.device)
            masks = [one_way(labels, position) for position in range(1, len(fit.classes) + 1)]
            answers = fit.network.unet.network.compare(query, seen if align else replace(seen, matrix=None), masks)
            background, inside, reached = answers.movedim(0, -1).unbind(-2)
            total, reach = total + (inside - background) * reached, reach + reached
        return STEEPNESS * torch.where(torch.as_tensor(reach) > 0.5, total / reach, -2.0)

    def _look(self, network: Started, table: Tensor) -> Seen:
        hardware = network.unet.hardware
        return network.unet.network(table[None].to(hardware.device), hardware)[0]

    def _inputs(self, seen: Seen) -> Tensor:
        """The GP's points, on a grid half as fine: the features, and the place in the atlas."""
        shape = [side // 2 for side in box_of(self.design).shape]
        matrix = torch.eye(4) if seen.matrix is None else seen.matrix.inverse().cpu()
        features = resize(F.normalize(seen.features, dim=-1).cpu(), shape)
        return torch.cat([features, places(matrix, tuple(shape)) / _REACH], -1)
