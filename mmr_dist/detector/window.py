"""The sliding window: its channels, its cell grid and the object's box within it."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

ChannelKind = Literal["gradients", "derivatives"]

_MAX_CELLS = 4096


class Window(BaseModel):
    """Everything that training and scanning must agree on to compute the same feature values.

    The object's box is centred in the window. It is smaller than the window if the window includes context.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    channels: ChannelKind
    colour: bool
    cell: int = Field(ge=1, le=4)  # cell size in pixels, at the scale at which the channels are computed
    columns: int = Field(ge=2, le=256)
    rows: int = Field(ge=2, le=256)
    box_columns: float = Field(ge=2, le=260)
    box_rows: float = Field(ge=2, le=260)
    scales_per_octave: int = Field(ge=1, le=16)
    exact_every: int = Field(ge=1, le=16)  # the scales in between are resampled from the last exact one
    overhang: float = Field(ge=0, le=0.5)  # the fraction of a box that may lie outside the image

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        if (self.cell == 1) != (self.channels == "derivatives"):
            raise ValueError("derivatives need cells of 1 pixel, and gradients cells of 2 to 4")
        if self.columns * self.rows > _MAX_CELLS:
            raise ValueError(f"a window has at most {_MAX_CELLS} cells")
        if self.exact_every > self.scales_per_octave:
            raise ValueError("each octave needs an exact scale")
        return self

    @property
    def scale_step(self) -> float:
        return 2 ** (1 / self.scales_per_octave)

    @property
    def aspect(self) -> float:
        return self.box_columns / self.box_rows
