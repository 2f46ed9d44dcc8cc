"""Code generated from `rollcast.proto` by `make proto`."""
