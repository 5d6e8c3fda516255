"""Detection of headings, scene breaks, notes and illustrations in plain-text books."""

from collections import Counter
from collections.abc import Iterator

import regex

from f5_lightning.text.documents.blocks import Block, Line
from f5_lightning.text.normalization.number_verbalizer import parse_roman_numeral

MAX_HEADING_CHARACTERS = 100
_BRACKETED = r"(?:[^\[\]]|\[[^\[\]]{0,200}\]){0,5000}+\]"
# Content that is not synthesized. Matches are counted by kind for the log message.
SKIPPED_PATTERNS = {
    "front matter": regex.compile(r"\A---\n(?:[a-z_-]+:.*\n(?:[ -] .*\n)*){1,50}---$", regex.M),
    "Project Gutenberg notice": regex.compile(
        r"\A(?s:.{0,20000}?)^\*{3} ?START OF TH.*|^\*{3} ?END OF TH(?:E|IS) PROJECT GUTENBERG(?s:.*)", regex.M
    ),
    "illustration": regex.compile(rf"\[(?<!\\.)(?i:illustration|image|picture|figure)(?=[:.\]]){_BRACKETED}(?!\()"),
    "footnote": regex.compile(
        rf"\[(?<!\\.)(?:Footnote|Sidenote)\b{_BRACKETED}|^\[\^[^\]\n]{{1,50}}\]:.*(?:\n[ \t]+\S.*)*", regex.M
    ),
    "link definition": regex.compile(r"^\[[^\]\n]{1,50}\]: +<?https?://.*", regex.M),
    "comment": regex.compile(r"<!--(?:[^<-]|-(?!->)|<(?!!--))*+-->"),
}
_SCENE_BREAK = regex.compile(r"^[ \t]*+(?:(?:[*~#•·◆◇❖—–][ \t]*+){3,}+|[*#⁂❦§][ \t]*+)$", regex.M)
_NOTE_REFERENCE = regex.compile(
    r"\^\S+|\d{1,3}(?:[,–-] ?\d{1,3})*|[*†‡]+|[A-Za-z]|(?i:pg|page|note) \d+|citation needed"
)
# After a short word, a superscript digit is an exponent: m², x³.
_SUPERSCRIPT_REFERENCE = regex.compile(r"[¹²³⁰⁴-⁹](?<=(?:\p{L}{3}|[.,;:!?”’\"]|\p{L}{3}\)).)[¹²³⁰⁴-⁹]*|[†‡]")

_CHAPTER = "chapter|kapitel|capítulo|chapitre|capitolo|глава|chương|अध्याय|hoofdstuk|rozdział"
_PART = "book|part|volume|act|canto|stave|letter|buch|teil|livre|partie|parte|libro|livro|часть|книга"
_NUMBER = r"\d{1,4}|[IVXLC]{1,8}|(?i:(?:the )?(?:one|two|three|four|five|six|first|second|third|fourth|fifth|last))"
_TITLE = r"(?:[.:]?|\s*[.:—–-]+\s*\S.*(?<![,;])|\s+\p{Lu}.*(?<![.,;]))"
_CHAPTER_HEADING = regex.compile(
    rf"(?!\p{{Ll}})(?:(?i:{_CHAPTER}) +(?:{_NUMBER}|\p{{Lu}}[\w-]+)|(?i:{_PART}) +(?:{_NUMBER}))\b{_TITLE}"
    r"|(?!\p{Ll})(?i:prologue|epilogue|preface|foreword|afterword|prolog|epilog|пролог|эпилог)\.?"
    r"|(?:第[\d一二三四五六七八九十百千零两]{1,8}[章回卷話]|제 ?\d{1,3} ?장)(?:\s[^。]*)?"
)
_ROMAN_HEADING = regex.compile(r"([IVXL]{1,7})(\.?|\. +\p{Lu}(?:[^.]*|\P{Ll}*))")
_UPPERCASE_HEADING = regex.compile(r"\p{Lu}{2}[\p{Lu}\d '’,:-]*[\p{Lu}\d]")
_SENTENCE_END = regex.compile(r"(?r)[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"'\s]*")


def remove_skipped_content(text: str, skipped_counts: Counter[str]) -> str:
    """Return `text` without the matches of `SKIPPED_PATTERNS`, which are counted in `skipped_counts`.

    Line numbers are preserved, and every scene break is converted to Markdown's `***`.
    """
    for kind, pattern in SKIPPED_PATTERNS.items():
        text, count = pattern.subn(lambda match: "\n" * match[0].count("\n"), text)
        if count:
            skipped_counts[kind] += count
    return _SCENE_BREAK.sub("***", text)


def is_note_reference(bracketed: str) -> bool:
    """Whether the `bracketed` text is only a reference to a note or a page."""
    return bool(_NOTE_REFERENCE.fullmatch(bracketed)) and bracketed not in ("I", "a")


def remove_superscript_references(text: str) -> str:
    return text if text.isascii() else _SUPERSCRIPT_REFERENCE.sub("", text)


def extract_headings(paragraph: Block, is_only_block: bool) -> Iterator[Block]:
    """Yield heading lines as separate blocks. A paragraph that `is_only_block` in its text is never a heading."""
    lines = paragraph.lines
    if len(lines) == 1 and not is_only_block:
        yield _classify_line(lines[0])
        return
    pending_lines: list[Line] = []
    previous_words = ""
    for line in lines:
        _, words = line
        starts_sentence = not pending_lines or _SENTENCE_END.match(previous_words)
        previous_words = words
        if starts_sentence and len(lines) > 1 and _is_chapter_heading(words.strip()):
            yield Block("paragraph", pending_lines)
            yield Block("chapter", [line])
            pending_lines = []
        else:
            pending_lines.append(line)
    yield Block("paragraph", pending_lines)


def convert_heading_numeral(heading: Line) -> Line:
    """Convert a leading Roman numeral to digits. The "I" of "I. The Storm" is a numeral only in a heading."""
    number, words = heading
    match = _ROMAN_HEADING.fullmatch(words.strip())
    if not match:
        return heading
    numeral, title = match.groups()
    return number, f"{parse_roman_numeral(numeral)}{title}"


def _classify_line(line: Line) -> Block:
    words = line[1].strip()
    if len(words) > MAX_HEADING_CHARACTERS:
        return Block("paragraph", [line])
    if _is_chapter_heading(words) or _ROMAN_HEADING.fullmatch(words):
        return Block("chapter", [convert_heading_numeral(line)])
    return Block("heading" if _UPPERCASE_HEADING.fullmatch(words) else "paragraph", [line])


def _is_chapter_heading(words: str) -> bool:
    return len(words) <= MAX_HEADING_CHARACTERS and bool(_CHAPTER_HEADING.fullmatch(words))
