"""The names of currencies and units, from the language's table or else from CLDR."""

from decimal import Decimal

import regex
from babel import numbers, units

from f5_lightning.text.normalization.language import LanguageRules
from f5_lightning.text.normalization.number_verbalizer import VerbalizationError


class UnitNames:
    """Names are returned as templates, such as `{} dollars`, because some languages put them before the number."""

    def __init__(self, language: LanguageRules) -> None:
        self._locale = language.locale
        self._table = language.table
        self.currency_signs = self._table.currency_signs | self._find_local_currency_signs()

    def get_currency_template(self, symbol: str, amount: Decimal) -> str:
        code = self.currency_signs[symbol]
        if code in self._table.currencies:
            return self._build_template(self._table.currencies[code][0], amount)
        name = numbers.get_currency_name(code, amount, self._locale)
        if name == code:
            raise VerbalizationError
        return self._build_template(name, amount)

    def get_minor_unit_template(self, symbol: str, amount: Decimal) -> str | None:
        names = self._table.currencies.get(self.currency_signs[symbol], [])
        return self._build_template(names[1], amount) if names[1:] else None

    def get_unit_template(self, symbol: str, amount: Decimal) -> str:
        unit = self._table.unit_signs[symbol]
        if unit in self._table.units:
            return self._build_template(self._table.units[unit], amount)
        formatted = units.format_unit(amount, unit, length="long", format="0", locale=self._locale)
        formatted = regex.sub(r"\s", " ", formatted)
        template = regex.sub(r"\d+", "{}", formatted, count=1)
        if "{}" not in template or regex.search(r"[%‰°/²³]|\w-\w+-", template):  # CLDR has only the sign or the id
            raise VerbalizationError
        return template

    def select_plural_form(self, forms: str, amount: Decimal) -> str:
        """The form for `amount`. `forms` is one word, "singular/plural", or "one/few/many" as in Slavic languages."""
        names = forms.split("/")
        form_indices = {"one": 0, "few": 1, "other": 1, "many": 2}
        index = form_indices.get(self._locale.plural_form(amount), 1)
        return names[min(index, len(names) - 1)]

    def _build_template(self, forms: str, amount: Decimal) -> str:
        name = self.select_plural_form(forms, amount)
        return name if "{}" in name else f"{{}}{self._table.gap}{name}"

    def _find_local_currency_signs(self) -> dict[str, str]:
        """In Mexico, `$` is the peso. A territory's currency takes its local symbol if it is in `table.currencies`."""
        territory = self._locale.territory
        codes = numbers.get_territory_currencies(territory) if territory else []
        known_codes = [code for code in codes if code in self._table.currencies]
        return {numbers.get_currency_symbol(code, self._locale): code for code in known_codes}
