from pinned import with_a_pinned_model  # noqa: F401 - a fixture for every test here
