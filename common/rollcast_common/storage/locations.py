"""The location of a run: a folder, or a prefix in an S3 bucket that is read like one."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from rollcast_common.errors import RollcastError, UsageError, missing_extra, printable

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_EXPIRED = "the credentials have expired ({}); renew them and AWS_SESSION_TOKEN"
_REFUSALS = {
    "NoSuchBucket": "there is no such bucket",
    "ExpiredToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "InvalidToken": "the session token is not valid ({}); check AWS_SESSION_TOKEN",
    "InvalidTokenId": "the session token is not valid ({}); check AWS_SESSION_TOKEN",
    "RequestTimeTooSkewed": "this machine's clock is too far from the store's ({})",
}
"""What the user has to fix, by S3's error code."""


class ConflictError(Exception):
    """A conditional write found that somebody else had written first."""


class _UnlistableError(PermissionError):
    """The client gave up on a listing because a key, such as `a//b`, is not a valid path."""


@dataclass(frozen=True, eq=False)
class BucketPath:
    """A key or prefix in a bucket, with the methods of `Path` that a run needs.

    Failures are raised as `OSError`.
    """

    client: Any
    bucket: str
    key: str

    def __truediv__(self, name: str) -> "BucketPath":
        return BucketPath(self.client, self.bucket, f"{self.key}/{name}".lstrip("/"))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def is_file(self) -> bool:
        try:
            # The content is left unread. The answer to a HEAD would not say why it failed.
            with self._translating():
                return self.client.get(self.key) is not None
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        return any(self.iterdir())

    def iterdir(self) -> Iterator["BucketPath"]:
        folders, files = self._list_level()
        return (self / name for name in [*folders, *files])

    def walk_files(self) -> list[str]:
        """Returns the relative keys of all objects under this prefix that are valid paths."""
        try:
            return self._list_all()
        except _UnlistableError:
            folders, files = self._list_level()
            return files + [f"{f}/{name}" for f in folders for name in (self / f).walk_files()]

    def read_bytes(self) -> bytes:
        return self.read_tagged()[0]

    def read_tagged(self) -> tuple[bytes, str]:
        """Returns the content and its ETag, which `replace` takes."""
        with self._translating():
            result = self.client.get(self.key)
            tag = result.meta["e_tag"]
            return bytes(result.bytes()), tag

    def download(self, file: BinaryIO) -> None:
        with self._translating():
            for chunk in self.client.get(self.key):
                file.write(chunk)

    def upload(self, content: bytes | BinaryIO) -> None:
        with self._translating():
            self.client.put(self.key, content)

    def replace(self, content: bytes, tag: str | None) -> str:
        """Writes only if the object has this ETag or, if `tag` is None, does not exist."""
        with self._translating():
            mode = {"e_tag": tag} if tag else "create"
            return str(self.client.put(self.key, content, mode=mode)["e_tag"])

    def delete(self, names: Sequence[str]) -> None:
        if names:
            with self._translating():
                self.client.delete([(self / name).key for name in names])

    def _list_all(self, after: str | None = None) -> list[str]:
        with self._translating():
            pages = self.client.list(self.key, offset=after and (self / after).key)
            keys = [entry["path"] for page in pages for entry in page]
        return [key.removeprefix(self.key).lstrip("/") for key in keys]

    def _list_level(self) -> tuple[list[str], list[str]]:
        """Returns the names of the folders, and of the files, directly under this prefix."""
        try:
            with self._translating():
                found = self.client.list_with_delimiter(self.key)
        except _UnlistableError:
            # Such a key goes on with `/` or `.`, which sort before any digit or letter.
            names = [name.partition("/") for name in self._list_all(after="0")]
            folders = {first for first, slash, _ in names if slash}
            return sorted(folders), [first for first, slash, _ in names if not slash]
        files = [entry["path"].rpartition("/")[2] for entry in found["objects"]]
        return [key.rpartition("/")[2] for key in found["common_prefixes"]], files

    @contextmanager
    def _translating(self) -> Iterator[None]:
        from obstore import exceptions as failures

        try:
            yield
        except (failures.PreconditionError, failures.AlreadyExistsError):
            raise ConflictError(str(self)) from None
        except (failures.BaseError, FileNotFoundError) as error:
            text = str(error).partition("\n\nDebug source")[0]
            if isinstance(error, failures.InvalidPathError):
                reason = f"a key has to be renamed ({printable(text, 300)})"
                raise _UnlistableError(errno.EACCES, reason, str(self)) from None
            denied = failures.PermissionDeniedError | failures.UnauthenticatedError
            status = _find(r"status code: (\d{3}[\w ]*)", text).strip()  # As `501 Not Implemented`.
            code = _find(r"<Code>(\w+)</Code>", text)
            if refusal := _explain_refusal(text, status, code, isinstance(error, denied)):
                raise PermissionError(errno.EACCES, refusal, str(self)) from None
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(errno.ENOENT, "it does not exist", str(self)) from None
            raise OSError(errno.EIO, _explain_outage(text, status, code), str(self)) from None


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


def _explain_refusal(text: str, status: str, code: str, denied: bool) -> str | None:
    """Returns what the user has to fix, or None if trying again may help."""
    if code in _REFUSALS:
        return _REFUSALS[code].format(code)
    if code in _WRONG_REGION or "redirect without LOCATION" in text:
        region = _find(r"<Region>([\w-]+)</Region>", text) or "the bucket's"
        return f"the bucket is in another region; set AWS_REGION to {region}"
    if denied or status.startswith(("401", "403")):
        return (
            f"access is denied{f' ({code})' if code else ''}; check AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_REGION"
        )
    if status.startswith("501"):
        return (
            f"the store does not support the request ({status}); a run needs one with "
            "conditional writes (If-Match and If-None-Match)"
        )
    return None


def _explain_outage(text: str, status: str, code: str) -> str:
    if status:
        return f"the store answers {status}{f' ({code})' if code else ''}"
    cause = code or " ".join(text.rpartition(" - ")[2].split())[:200]
    return f"the store does not answer ({cause})"


Location: TypeAlias = Path | BucketPath


@contextmanager
def wrap_os_errors(failure: str) -> Iterator[None]:
    """Reraises a refusal as `UsageError`, and any other `OSError` as `RollcastError`."""
    try:
        yield
    except OSError as error:
        kind = UsageError if isinstance(error, PermissionError) else RollcastError
        raise kind(f"{failure}: {error.strerror}.") from None


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z]\w+:/", text))


def locate(place: str | os.PathLike[str]) -> Location:
    """Returns the location of a local path, or of `s3://bucket/prefix`."""
    text = os.fspath(place)
    if not is_url(text):
        return Path(text).expanduser()
    # `Path` turns the two slashes into one.
    match = re.fullmatch(r"s3://?([\w.-]+)(/.*)?", text, re.IGNORECASE)
    parts = [part for part in (match[2] or "").split("/") if part] if match else []
    if not match or {".", ".."} & set(parts):
        raise UsageError(f"{text!r} should be a folder, or s3://bucket/prefix.")
    return BucketPath(_client(match[1], text), match[1], "/".join(parts))


def _client(bucket: str, url: str) -> Any:
    try:
        from obstore.store import S3Store
    except ImportError:
        raise missing_extra(url, "obstore", "s3") from None
    endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
    if endpoint and not re.match(r"https?://[^\s/]+", endpoint):
        raise UsageError(f"The S3 endpoint {endpoint!r} should begin with https:// or http://.")
    return S3Store(
        bucket,
        client_options={
            "allow_http": endpoint.startswith("http://"),
            "connect_timeout": timedelta(seconds=5),
            # A large object takes long, so it is silence that counts as a failure.
            "read_timeout": timedelta(seconds=20),
            "timeout": timedelta(minutes=30),
        },
        # Callers that can wait retry by themselves, and say that they do.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )
