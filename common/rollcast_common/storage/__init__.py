"""Access to run directories, whether they are folders or prefixes in a bucket."""
