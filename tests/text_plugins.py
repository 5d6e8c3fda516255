"""Example user plug-ins."""


def uppercase_text(text):
    return text.upper()


def raise_key_error(text):
    raise KeyError(text)


def duplicate_characters(text: str) -> list[str]:
    return [" " if letter == " " else 2 * letter for letter in text]


def fixed_phones(text: str) -> list[str]:
    return ["tʃ", "iː", "z", " ", "q", "!", "ti"]


def not_a_list(text: str) -> list[str]:
    return text


def first_letters(texts, count):
    return sorted({text[0] for text in texts})[:count]
