# One token for each character, which suits any script. docs/text.md has every key.
# A key set here would override a shared file (path_to_text_config_file), so none is.
{}
