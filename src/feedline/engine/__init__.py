"""What the DataModules and models call. Use it as a library: `contract.py` says what it expects of them."""
