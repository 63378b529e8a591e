"""Every private PyTorch interface that the bridge uses."""

import warnings

import torch

TESTED_VERSIONS = ("2.13", "2.14")


def warn_if_untested(version: str) -> None:
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS:
        warnings.warn(
            f"factfold.torch relies on private interfaces of PyTorch, and is tested with "
            f"{' and '.join(TESTED_VERSIONS)}, not {version}: install one of those if it fails",
            stacklevel=2,
        )


# Before the imports that another version may break.
warn_if_untested(torch.__version__)
