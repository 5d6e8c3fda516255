"""Parses books and chat replies into blocks of text without markup."""
