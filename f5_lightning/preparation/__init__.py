"""From a corpus as the user has it to manifests, features and a report."""
