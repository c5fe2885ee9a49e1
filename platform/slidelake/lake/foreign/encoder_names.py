"""Other tools' names for encoders, as the catalogue spells them."""

from slidelake.encoders.catalogue import CATALOGUE, letters

_OURS = {
    # TRIDENT
    "uni_v1": "uni",
    "uni_v2": "uni2-h",
    "conch_v1": "conch",
    "conch_v15": "conch-v1.5",
    "gigapath": "prov-gigapath",
    "hoptimus0": "h-optimus-0",
    "hoptimus1": "h-optimus-1",
    "phikon_v2": "phikon-v2",
    "kaiko-vits8": "kaiko-s8",
    "kaiko-vits16": "kaiko-s16",
    "kaiko-vitb8": "kaiko-b8",
    "kaiko-vitb16": "kaiko-b16",
    "kaiko-vitl14": "kaiko-l14",
    "lunit-vits8": "lunit-s8",
    "midnight12k": "midnight",
    # STAMP, in its several versions
    "uni2": "uni2-h",
    "conch1_5": "conch-v1.5",
    "mahmood-uni": "uni",
    "mahmood-uni2": "uni2-h",
    "mahmood-conch": "conch",
    "mahmood-conch1_5": "conch-v1.5",
    "virchow-full": "virchow",
}
_SPELLINGS = {letters(name): _OURS.get(name, name) for name in (*CATALOGUE, *_OURS)}
_TRIDENTS = {ours: theirs for theirs, ours in reversed(_OURS.items()) if "virchow" not in ours}


def is_known(name: str) -> bool:
    return letters(name) in _SPELLINGS


def our_name(name: str) -> str:
    """Any other text stays as it is."""
    return _SPELLINGS.get(letters(name), name)


def known_dimension(name: str) -> int | None:
    return CATALOGUE[name].dimension if name in CATALOGUE else None


def with_dimension(name: str, dimension: int) -> str:
    """With another dimension than ours it is another feature space, as STAMP's class-token `virchow2` is."""
    return name if known_dimension(name) in (None, dimension) else f"{name}-{dimension}"


def trident_name(name: str) -> str:
    return _TRIDENTS.get(name, name)
