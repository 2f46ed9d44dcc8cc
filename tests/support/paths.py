"""Where the tests find the repository's files."""

from pathlib import Path

TESTS = Path(__file__).parent.parent
ROOT = TESTS.parent
DEPLOY = ROOT / "deploy"
EXAMPLES = ROOT / "examples"
SUPPORT = TESTS / "support"
# Envs, models and callbacks that runs load by name, as they would a user's.
USER_CODE = SUPPORT / "user_code"
STORED_RUNS = TESTS / "stored_runs"
STORED_SAMPLES = TESTS / "stored_samples"
