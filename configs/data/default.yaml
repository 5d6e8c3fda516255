# Every key keeps its default, so that a shared file (path_to_data_config_file) can set it. docs/data.md lists them.
{}
