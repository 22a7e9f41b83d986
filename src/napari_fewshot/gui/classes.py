"""The classes that can be painted, with their names and colours."""

from dataclasses import replace
from itertools import count

from napari.utils import DirectLabelColormap

from napari_fewshot.labels import BACKGROUND_STROKE, COLOURS, ClassStyle

BACKGROUND_COLOUR = "#4a63d8"


class Classes(dict[int, ClassStyle]):
    """Classes by the value that their brush paints."""

    def add(self, value: int | None = None) -> int:
        """Make sure that there is a class for `value`, by default the lowest unused one."""
        value = value or next(free for free in count(1) if free not in self)
        unused = [colour for colour in COLOURS if all(colour != other.colour for other in self.values())]
        style = ClassStyle.default(value)
        self.setdefault(value, replace(style, colour=(unused or [style.colour])[0]))
        return value

    def colormap(self) -> DirectLabelColormap:
        colours = {None: "white", 0: "transparent", BACKGROUND_STROKE: BACKGROUND_COLOUR}
        return DirectLabelColormap(color_dict=colours | {value: entry.colour for value, entry in self.items()})
