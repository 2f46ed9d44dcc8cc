"""Makes many runs from one command: `rollcast train --runs` and `rollcast sweep`."""
