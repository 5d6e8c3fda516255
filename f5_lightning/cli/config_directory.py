"""The location of the Hydra configs. Separate from `compose.py`, so that `--help` does not import Hydra."""

from pathlib import Path

_PACKAGE_DIR = Path(__file__).parents[1]
# A wheel has the configs inside the package; a checkout has them in the repository root.
CONFIG_DIR = _PACKAGE_DIR / "configs" if (_PACKAGE_DIR / "configs").is_dir() else _PACKAGE_DIR.parent / "configs"


def list_config_groups() -> list[str]:
    return sorted(directory.name for directory in CONFIG_DIR.iterdir() if directory.is_dir())


def list_group_choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))
