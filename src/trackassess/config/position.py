"""A position in the settings: metres in the local frame, or WGS 84."""

from typing import Annotated

from pydantic import Discriminator, Field, Tag

from trackassess.config.base import Number, SettingsSection, get_value_form


class GeodeticPosition(SettingsSection):
    """A WGS 84 position, in degrees and metres."""

    lat: Annotated[float, Field(ge=-90, le=90)]
    lon: Annotated[float, Field(ge=-180, le=360)]
    alt: Number = 0.0


Position = Annotated[
    Annotated[list[Number], Field(min_length=2, max_length=3), Tag("<plain>")]
    | Annotated[GeodeticPosition, Tag("<table>")],
    Discriminator(get_value_form),
]
