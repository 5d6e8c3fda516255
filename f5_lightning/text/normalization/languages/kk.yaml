decimals: icu
point: үтір
