"""The registry of measurement spaces, by the name that job metadata stores."""

from collections.abc import Collection

from trackassess.core.errors import InputError
from trackassess.geometry.boxes import ImageBoxSpace
from trackassess.geometry.boxes3d import BirdsEyeSpace, Box3dSpace, BoxCentreSpace
from trackassess.geometry.points import CartesianSpace, PolarSpace
from trackassess.geometry.spaces import MeasurementSpace

SPACE_TYPES: dict[str, type[MeasurementSpace]] = {
    CartesianSpace.name: CartesianSpace,
    PolarSpace.name: PolarSpace,
    ImageBoxSpace.name: ImageBoxSpace,
    Box3dSpace.name: Box3dSpace,
    BirdsEyeSpace.name: BirdsEyeSpace,
    BoxCentreSpace.name: BoxCentreSpace,
}


def get_space_type(name: str) -> type[MeasurementSpace]:
    """Return the space registered as `name`, or raise `InputError`."""
    if name not in SPACE_TYPES:
        raise InputError(f"The measurement space {name!r} is unknown. Known spaces: {', '.join(SPACE_TYPES)}.")
    return SPACE_TYPES[name]


def find_space_type(coordinates: str, sigma_axes: Collection[str] = ()) -> type[MeasurementSpace]:
    """Return the space for a table with `coordinates`, given the axes that have a stated sigma (`sigma_axes`)."""
    return next(space_type for space_type in SPACE_TYPES.values() if space_type.accepts(coordinates, sigma_axes))
