decimals: icu
point: үтүр
