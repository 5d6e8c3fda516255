"""An EPUB book as Markdown, in its reading order."""

import logging
import posixpath
import zlib
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from f5_lightning.errors import InputError
from f5_lightning.text.documents.epub_page import PageParser

MAX_UNCOMPRESSED_BYTES = 100_000_000
log = logging.getLogger(__name__)


def read_epub(path: Path) -> str:
    try:
        with ZipFile(path) as archive:
            return _EpubReader(archive, path).to_markdown()
    except OSError as error:
        raise InputError(f"{path}: cannot read the book: {error.strerror}. Check the path.") from error
    except InputError:
        raise
    except (
        BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        LookupError,
        ValueError,
        RuntimeError,
        AssertionError,
    ) as error:
        raise InputError(
            f"{path}: this is an invalid or truncated EPUB file ({error}). Export it again, or as text."
        ) from error


class _EpubReader:
    def __init__(self, archive: ZipFile, path: Path) -> None:
        self._archive = archive
        self._path = path
        self._uncompressed_bytes = 0

    def to_markdown(self) -> str:
        container = self._parse_xml("META-INF/container.xml")
        package_name = container.findall(".//{*}rootfile")[0].attrib["full-path"]
        package = self._parse_xml(package_name)
        items = {item.attrib["id"]: item.attrib for item in package.iterfind(".//{*}manifest/{*}item")}
        titles = self._read_titles(package_name, list(items.values()))
        encrypted = self._list_encrypted_members()
        blocks = []
        note_count = 0
        for reference in package.iterfind(".//{*}spine/{*}itemref"):
            item = items[reference.attrib["idref"]]
            name = _resolve_href(package_name, item["href"])
            if name in encrypted:
                raise InputError(f"{self._path}: this book is DRM-encrypted. Use a copy without it.")
            if reference.get("linear") != "no" and "html" in item["media-type"] and not _is_table_of_contents(item):
                page = self._parse_page(name)
                blocks += page.to_markdown(titles.get(name))
                note_count += page.note_count
        if note_count:
            log.info("Not read aloud: footnote (%dx).", note_count)
        return "\n\n".join(blocks)

    def _read_titles(self, package_name: str, items: list[dict[str, str]]) -> dict[str, str]:
        """Map each archive member to its title in the table of contents."""
        titles: dict[str, str] = {}
        for item in filter(_is_table_of_contents, items):
            name = _resolve_href(package_name, item["href"])
            links = self._parse_page(name).links if "html" in item["media-type"] else self._read_ncx_links(name)
            for target, title in links:
                titles.setdefault(_resolve_href(name, target), " ".join(title.split()))
        return titles

    def _read_ncx_links(self, name: str) -> list[tuple[str, str]]:
        """The targets and titles in EPUB 2's table of contents."""
        links = []
        for point in self._parse_xml(name).iterfind(".//{*}navPoint"):
            target = point.findall("{*}content")[0].attrib["src"]
            links.append((target, point.findtext(".//{*}text", "")))
        return links

    def _parse_page(self, name: str) -> PageParser:
        return PageParser(self._read_member(name).decode("utf-8-sig"))

    def _list_encrypted_members(self) -> set[str]:
        if "META-INF/encryption.xml" not in self._archive.namelist():
            return set()
        references = self._parse_xml("META-INF/encryption.xml").iterfind(".//{*}CipherReference")
        return {unquote(reference.get("URI", "")) for reference in references}

    def _parse_xml(self, name: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._read_member(name))

    def _read_member(self, name: str) -> bytes:
        self._uncompressed_bytes += self._archive.getinfo(name).file_size
        if self._uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
            raise InputError(f"{self._path}: its content exceeds {MAX_UNCOMPRESSED_BYTES // 10**6} MB. Split the book.")
        return self._archive.read(name)


def _is_table_of_contents(item: dict[str, str]) -> bool:
    return "nav" in item.get("properties", "").split() or "ncx" in item["media-type"]


def _resolve_href(name: str, href: str) -> str:
    """Return the archive member name that `href` refers to, relative to the member `name`."""
    relative, _, _ = href.partition("#")
    joined = posixpath.join(posixpath.dirname(name), unquote(relative))
    return posixpath.normpath(joined)
