"""`--ship DIR`, which sends the user's env code and files to the actors."""
