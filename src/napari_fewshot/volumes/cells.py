"""The features of a grid's cells, put together only for the cells that are asked for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from napari_fewshot.volumes.grid import Grid, Shape, resize


@dataclass(frozen=True, eq=False)
class Cells:
    """A table of `shape` whose values lie in several `parts`: tables over the same box, none of them finer."""

    shape: tuple[int, ...]
    parts: list[Tensor]

    @classmethod
    def of(cls, table: Tensor) -> "Cells":
        return cls(tuple(table.shape[:3]), [table])

    def at(self, rows: Tensor) -> Tensor:
        """The values (N, D) of the cells with these flat indices."""
        grid = Grid(torch.tensor(self.shape) / 2, torch.tensor(self.shape).float(), self.shape)
        points = torch.stack(torch.unravel_index(rows, self.shape), 1) + 0.5
        found = [
            own.flatten(0, 2)[rows] if own.shape[:3] == self.shape else grid.read(own, points) for own in self.parts
        ]
        return torch.cat(found, 1)

    def table(self, shape: Shape | None = None) -> Tensor:
        return torch.cat([resize(part, shape or self.shape) for part in self.parts], -1)
