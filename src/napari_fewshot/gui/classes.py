"""The classes that can be painted, with their names and colours."""

from dataclasses import dataclass
from itertools import count

from napari.utils import DirectLabelColormap

from napari_fewshot.labels import BACKGROUND_STROKE

# These stand out on grey, and stay apart for the common kinds of colour blindness.
COLOURS = ("#ffb000", "#00c8ff", "#ff4fa3", "#3ddc84", "#a98bff", "#fe6100", "#f0e442", "#009e73")
BACKGROUND_COLOUR = "#4a63d8"


@dataclass
class PaintClass:
    name: str
    colour: str


class Classes(dict[int, PaintClass]):
    """Classes by the value that their brush paints."""

    def add(self, value: int | None = None) -> int:
        """Make sure that there is a class for `value`, by default the lowest unused one."""
        value = value or next(free for free in count(1) if free not in self)
        unused = [colour for colour in COLOURS if all(colour != other.colour for other in self.values())]
        self.setdefault(value, PaintClass(f"Class {value}", (unused or [COLOURS[value % len(COLOURS)]])[0]))
        return value

    def colormap(self) -> DirectLabelColormap:
        colours = {None: "white", 0: "transparent", BACKGROUND_STROKE: BACKGROUND_COLOUR}
        return DirectLabelColormap(color_dict=colours | {value: entry.colour for value, entry in self.items()})
