"""The checks that every kind must pass, built in or not. `worldlab check-plugin` runs them."""
