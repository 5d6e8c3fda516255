"""Files and transformers models from the Hugging Face hub. A missing file is distinguished from a failed request."""

from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from f5_lightning.errors import InputError, import_extra

TRAINING_ONLY_WEIGHT = "masked_spec_embed"


class HubRequestError(InputError):
    """A request failed, so it is unknown whether the file exists."""


class HubRepository:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.revision = revision
        self.url = f"https://huggingface.co/{name}"

    def download_file(self, file: str, hint: str) -> Path:
        """Return the cached copy of `file`. `hint` completes the error message's "Check ..., or"."""
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # the hub propagates errors of its HTTP client, which differs between versions
            raise convert_hub_error(error, f"fetch {file} from {self.name}", hint) from error

    def download_optional_file(self, file: str) -> Path | None:
        """Return None only if the repository has no `file`. With HF_HUB_OFFLINE=1, the cache is the repository."""
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, OfflineModeIsEnabled

        if try_to_load_from_cache(self.name, file, revision=self.revision) is _CACHED_NO_EXIST:
            return None
        try:
            return self.download_file(file, "set HF_HUB_OFFLINE=1 to use only the cached files")
        except InputError as error:
            cause = _find_cause(error.__cause__ or error)
            is_not_found = isinstance(cause, EntryNotFoundError) and not isinstance(cause, LocalEntryNotFoundError)
            if is_not_found or isinstance(cause, OfflineModeIsEnabled):
                return None
            if isinstance(self._remote_files, list) and PurePosixPath(file) not in self._remote_files:
                return None
            raise

    def list_files(self) -> list[PurePosixPath]:
        """Return the repository's files, or the cached ones if the request fails."""
        return self._remote_files if isinstance(self._remote_files, list) else self._list_cached_files()

    def check_listing(self, hint: str) -> None:
        """Raise the error that limited `list_files` to the cache, if there was one."""
        if isinstance(self._remote_files, Exception):
            raise convert_hub_error(self._remote_files, f"list the files of {self.name}", hint) from self._remote_files

    @cached_property
    def _remote_files(self) -> list[PurePosixPath] | Exception:
        from huggingface_hub import list_repo_files

        try:
            return [PurePosixPath(file) for file in list_repo_files(self.name, revision=self.revision)]
        except Exception as error:
            return error

    def _list_cached_files(self) -> list[PurePosixPath]:
        from huggingface_hub import CacheNotFound, constants, scan_cache_dir

        try:
            repositories = scan_cache_dir(constants.HF_HUB_CACHE).repos
        except CacheNotFound:
            return []
        return [
            PurePosixPath(file.file_path.relative_to(snapshot.snapshot_path).as_posix())
            for repository in repositories
            if (repository.repo_type, repository.repo_id) == ("model", self.name)
            for snapshot in repository.revisions
            if (self.revision or "main") in {*snapshot.refs, snapshot.commit_hash}
            for file in snapshot.files
        ]


def _find_cause(error: BaseException) -> BaseException:
    """The hub reports a failed request for an uncached file as `LocalEntryNotFoundError`, chained to its cause."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def convert_hub_error(error: Exception, action: str, hint: str) -> InputError:
    """Return the `InputError` for a failed request. `hint` completes its "Check ..., or"."""
    from huggingface_hub import errors

    cause = _find_cause(error)
    not_found_types = (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError)
    if isinstance(cause, errors.GatedRepoError):
        return HubRequestError(f"Cannot {action}: the repository is gated. Request access, and run `hf auth login`.")
    if isinstance(cause, not_found_types) and not isinstance(cause, errors.LocalEntryNotFoundError):
        return InputError(f"Cannot {action} ({type(cause).__name__}). Check the name, or {hint}.")
    first_line = str(cause).strip().partition("\n")[0].rstrip(".")
    return HubRequestError(f"Cannot {action} ({type(cause).__name__}: {first_line}). Check the connection, or {hint}.")


def load_pretrained_model(class_name: str, name: str, option: str, complete: bool = False, **arguments: Any) -> Any:
    """Load `name` with the transformers class `class_name`. `option` is the setting that selects `name`.

    transformers initializes missing weights randomly. If `complete` is true, they raise an error instead.
    """
    transformers = import_extra("transformers", "asr")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model_class = getattr(transformers, class_name)
        load = partial(model_class.from_pretrained, name, trust_remote_code=False, **arguments)
        if not complete:
            return load()
        model, loading_info = load(output_loading_info=True)
        missing = [key for key in loading_info["missing_keys"] if TRAINING_ONLY_WEIGHT not in key]
        if missing:
            raise LookupError(f"it is another kind of model, without {min(missing)}")
        return model
    except Exception as error:  # the hub propagates errors of its HTTP client, which differs between versions
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load {name} ({reason}). Download it from https://huggingface.co into a directory and pass that, "
            f"or another model's name, as {option}."
        ) from error
