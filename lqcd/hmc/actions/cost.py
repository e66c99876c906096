"""The bytes that the HMC's own kernels move for each site. With those of the solves they make up its work.

A link counts each time that a loop crosses it. These kernels are bound by their arithmetic, which grows
in step with that count.
"""

_LINK, _MOMENTUM, _SPINOR, _INSERTIONS = 144, 2 * 64, 192, 432

DRIFT = 4 * (2 * _LINK + 64)
CLOVER_FORCE = 4 * (19 * _LINK + 6 * 4 * 72 + _MOMENTUM)
PACKING_LINKS = 4 * 3 * _LINK
BUILDING_CLOVER = 24 * 4 * _LINK
INVERTING_CLOVER = 1500
WILSON_APPLICATION = 8 * _LINK + 5 * _SPINOR // 2
"""The unit of work for an action without quarks."""


def gauge_force(has_rectangles: bool) -> int:
    return 4 * ((1 + 6 * 3 + 18 * 5 * has_rectangles) * _LINK + _MOMENTUM)


def bilinear_force(flavours: int, has_clover: bool) -> int:
    insertions = has_clover * flavours * 2 * (_SPINOR + _INSERTIONS)
    return 4 * (_LINK + _MOMENTUM + 4 * flavours * _SPINOR) + insertions
