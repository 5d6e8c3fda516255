"""One XHTML page of an EPUB book as blocks of Markdown."""

from html.parser import HTMLParser

import regex

HEADING_TAGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
BLOCK_TAGS = {"p", "div", "li", "tr", "dt", "dd", "blockquote", "section", "pre", "hr", "body", *HEADING_TAGS}
SKIPPED_TAGS = {"head", "script", "style", "nav", "svg", "figure", "rt", "rp"}
NOTE_ROLES = {"footnote", "footnotes", "endnote", "endnotes", "rearnote", "rearnotes"}
SKIPPED_ROLES = {"noteref", "pagebreak", "pagenum", "toc", "landmarks", "pg-boilerplate", *NOTE_ROLES}
_NOTE_REFERENCE = regex.compile(r"\[?(?:\d{1,3}|[*†‡]+)\]?")
_MARKUP = regex.compile(r"[\\*_`<&~|]|^[#>+=-]|(?<=^\d{1,9})[.)]|(?<=\])\(")
_SUPERSCRIPT_SENTINEL = "\0"  # precedes the content of a <sup> element
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class PageParser(HTMLParser):
    """`links` has the target and text of each link, and `note_count` is the number of skipped footnotes."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.note_count = 0
        self.links: list[tuple[str, str]] = []
        self._blocks: list[tuple[str, str]] = []
        self._fragments: list[str] = []
        self._heading_tag = ""
        self._link: tuple[str, list[str]] | None = None
        self._reference_start_index: int | None = None
        # The tag of the element that is being skipped, and its nesting depth.
        self._skipped_tag = ""
        self._skip_depth = 0
        self.feed(html)
        self.close()
        self._flush_block()

    def to_markdown(self, title: str | None) -> list[str]:
        """A page's first heading starts a chapter. Without one, its `title` in the table of contents does."""
        blocks = self._blocks
        headings = [tag for tag, _ in blocks if tag in HEADING_TAGS]
        if title and blocks and not headings:
            _, first_words = blocks[0]
            if first_words.casefold() == title.casefold():
                blocks = blocks[1:]
            blocks = [("h1", title), *blocks]
        markdown_blocks = []
        for tag, words in blocks:
            escaped = _MARKUP.sub(r"\\\g<0>", words)
            if tag in HEADING_TAGS:
                level = 1 if headings[:1] == [tag] else int(tag[1])
                markdown_blocks.append(f"{'#' * level} {escaped}")
            elif tag == "hr" or not words.strip("* "):
                markdown_blocks.append("***")
            else:
                markdown_blocks.append(escaped)
        return markdown_blocks

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        labels = " ".join(values.get(name, "") for name in ("epub:type", "role", "class"))
        roles = labels.replace("doc-", "").split()
        if tag == "a" and "href" in values:
            self._link = (values["href"], [])
        if self._skipped_tag:
            if tag == self._skipped_tag:
                self._skip_depth += 1
        elif tag not in ("hr", "br", "img") and (tag in SKIPPED_TAGS or SKIPPED_ROLES.intersection(roles)):
            self._skipped_tag = tag
            self._skip_depth = 1
            if NOTE_ROLES.intersection(roles):
                self.note_count += 1
        elif tag in BLOCK_TAGS:
            self._flush_block()
            if tag in HEADING_TAGS:
                self._heading_tag = tag
            if tag == "hr":
                self._blocks.append(("hr", ""))
        elif tag == "br":
            self._fragments.append(" ")
        elif tag in ("td", "th"):
            follows_a_cell = "".join(self._fragments[-3:]).strip()
            self._fragments.append(", " if follows_a_cell else " ")
        elif tag == "a" and "#" in values.get("href", ""):
            self._reference_start_index = len(self._fragments)
        elif tag == "sup":
            self._fragments.append(_SUPERSCRIPT_SENTINEL)

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._link:
            target, parts = self._link
            self.links.append((target, "".join(parts)))
            self._link = None
        if self._skipped_tag:
            if tag == self._skipped_tag:
                self._skip_depth -= 1
            if not self._skip_depth:
                self._skipped_tag = ""
        elif tag in BLOCK_TAGS:
            self._flush_block()
            if tag in HEADING_TAGS:
                self._heading_tag = ""
        elif tag == "a" and self._reference_start_index is not None:
            link_text = "".join(self._fragments[self._reference_start_index :]).strip(f"{_SUPERSCRIPT_SENTINEL} ")
            if not self._heading_tag and _NOTE_REFERENCE.fullmatch(link_text):
                del self._fragments[self._reference_start_index :]
            self._reference_start_index = None

    def handle_data(self, data: str) -> None:
        if self._link:
            _, parts = self._link
            parts.append(data)
        if self._skipped_tag:
            return
        if (
            self._fragments[-1:] == [_SUPERSCRIPT_SENTINEL] and data.isdecimal()
        ):  # a note reference or an exponent, as in plain text
            data = data.translate(_SUPERSCRIPT_DIGITS)
        self._fragments.append(data)

    def _flush_block(self) -> None:
        text = "".join(self._fragments).replace(_SUPERSCRIPT_SENTINEL, "")
        words = " ".join(text.split())
        if words:
            self._blocks.append((self._heading_tag, words))
        self._fragments = []
        self._reference_start_index = None
