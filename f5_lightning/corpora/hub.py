"""A dataset on the Hugging Face hub, named as `hf://datasets/owner/name[@revision][/config, directory or pattern]`."""

import logging
import re
import shutil
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from f5_lightning.errors import InputError, format_list
from f5_lightning.hub import convert_hub_error

DOWNLOAD_DIRECTORY = "hub"
# pathlib keeps only one of the two slashes.
_DATASET_URI = re.compile(
    r"hf://?datasets/(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/\w+|[^/]+))?(?:/(?P<choice>.*))?"
)
log = logging.getLogger(__name__)


def is_on_hub(source: Path) -> bool:
    return source.as_posix().startswith("hf:/")


def download_dataset(source: Path, output: Path | None) -> Path:
    """Download the missing files into a directory under `output`, and return it. Dataset scripts are never run."""
    from huggingface_hub import dataset_info, snapshot_download

    uri = re.sub("^hf:/+", "hf://", source.as_posix())
    match = _DATASET_URI.fullmatch(uri)
    if not match:
        raise InputError(f"{uri}: a dataset on the hub is named hf://datasets/owner/name.")
    if output is None:
        raise InputError(f"{uri}: run `f5-lightning prepare` on it first, and pass that train.tsv.")
    repository = match["repository"]
    directory = output / DOWNLOAD_DIRECTORY / re.sub(r"[^\w.-]", "_", uri.removeprefix("hf://datasets/"))
    try:
        info = dataset_info(repository, revision=match["revision"], files_metadata=True)
        patterns = _select_file_patterns(info, match["choice"], uri)
        _check_disk_space(directory, _get_file_sizes(info, patterns, uri), uri)
        snapshot_download(
            repository, repo_type="dataset", revision=info.sha, local_dir=directory, allow_patterns=patterns
        )
    except InputError:
        raise
    except Exception as error:  # the hub propagates errors of its HTTP client, which differs between versions
        hint = "run `hf auth login` if the dataset is private"
        if directory.exists():
            hint += f". To use the files that are already downloaded, pass {directory} as the source"
        raise convert_hub_error(error, f"fetch {uri}", hint) from error
    return directory


def _select_file_patterns(info: Any, selector: str | None, uri: str) -> list[str]:
    configs = {config["config_name"]: config for config in getattr(info.card_data, "configs", None) or []}
    if not selector and len(configs) > 1:  # they are often a hundred languages, or overlap
        choices = format_list([f"{uri}/{name}" for name in configs])
        raise InputError(f"{uri} has {len(configs)} configurations. Pass one or more of them:\n{choices}")
    config = configs.get(selector) if selector else next(iter(configs.values()), None)
    patterns = _flatten_data_files(config.get("data_files")) if config else []
    names = [file.rfilename for file in info.siblings]
    listed = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
    # Only shards embed their audio. A table of file names needs the rest of the repository.
    if listed and (selector or all(name.endswith(".parquet") and "metadata" not in name for name in listed)):
        return patterns
    return [selector, f"{selector}/*"] if selector else ["*"]


def _flatten_data_files(data_files: Any) -> list[str]:
    """Flatten a dataset card's `data_files`: a path, a list of paths, or a list of splits that each have either."""
    if isinstance(data_files, str):
        return [data_files]
    if isinstance(data_files, dict):
        return _flatten_data_files(data_files.get("path"))
    return [path for item in data_files or [] for path in _flatten_data_files(item)]


def _get_file_sizes(info: Any, patterns: list[str], uri: str) -> dict[str, int]:
    files = [file for file in info.siblings if any(fnmatchcase(file.rfilename, pattern) for pattern in patterns)]
    if not files:
        top_level_names = sorted({file.rfilename.partition("/")[0] for file in info.siblings})
        raise InputError(f"{uri} matches no file. The dataset holds:\n{format_list(top_level_names)}")
    return {file.rfilename: file.size or 0 for file in files}


def _check_disk_space(directory: Path, sizes: dict[str, int], uri: str) -> None:
    missing = {name: size for name, size in sizes.items() if not (directory / name).exists()}
    download = sum(missing.values())
    unpacked = sum(size for name, size in missing.items() if name.endswith(".parquet"))
    existing_parent = next(path for path in directory.absolute().parents if path.exists())
    free = shutil.disk_usage(existing_parent).free
    if download + unpacked > free:
        raise InputError(
            f"{uri} needs {(download + unpacked) / 1e9:.1f} GB, but {existing_parent} has {free / 1e9:.1f} GB free. "
            "Choose another --output, or add a directory or a pattern of the dataset to its name."
        )
    if missing:
        log.info("Downloading %d file(s), %.2f GB, to %s.", len(missing), download / 1e9, directory)
