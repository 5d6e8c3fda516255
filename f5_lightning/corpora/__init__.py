"""One importer per corpus layout. Each defines `NAME`, `find_inputs` to detect its index files, and `read_entries`."""
