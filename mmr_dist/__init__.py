"""Train and ship vehicle detectors and make-and-model recognisers."""

import os

lazy from mmr_dist.bundle.loaded import Bundle
lazy from mmr_dist.bundle.references import resolve_bundle

__version__ = "0.2.0"


def load(bundle: str | os.PathLike[str], home: str | os.PathLike[str] | None = None) -> Bundle:
    """Open `NAME`, `NAME:3`, `NAME@production`, `NAME@latest`, or a bundle's directory or zip.

    Names are looked up in `home`, which defaults to MMR_HOME and then to ./mmr-home.
    """
    return resolve_bundle(bundle, home).load()
