"""A user's project, for `--ship` to send."""

from pathlib import Path

ENV = """
from pathlib import Path
from helper import PAY
from toy_envs import Match

class Game(Match):
    def __init__(self, level):
        super().__init__()
        self.pay = PAY * float(Path(level).read_text())

    def score(self, action):
        return self.pay
"""


def write_simulator():
    """Writes an env, its data and files that must stay behind. Returns their folder."""
    files = {"game.py": ENV, "helper.py": "PAY = 2", "maps/1": "3", ".env": "SECRET=1"}
    files |= {"venv/pyvenv.cfg": "", "runs/old/starts.json": "{}", "__pycache__/x.pyc": ""}
    for name, text in files.items():
        Path("code/sim", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code/sim", name).write_text(text)
    Path("outside").write_text("not for actors")
    Path("code/sim/link").symlink_to(Path("outside").absolute())
    return Path("code/sim")
