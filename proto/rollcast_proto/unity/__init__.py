"""What a Unity player and its trainer say to each other."""
