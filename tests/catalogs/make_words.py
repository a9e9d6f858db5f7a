"""As make.py, for the kept catalog of an image-text model, with regions and a vocabulary."""

import shutil
import subprocess
from pathlib import Path

from support.programs import Ndpipe
from support.siglip import write_colour_photos, write_siglip
from support.vocabularies import label_colours

subprocess.run(["mount", "-t", "tmpfs", "none", "/srv"], check=True)
work = Path("/srv")
ndpipe = Ndpipe(work / "state")
label_colours(ndpipe, write_siglip(work / "model"), write_colour_photos(work / "photos"))
ndpipe("vocabulary", "add", "yellow < warm")
ndpipe("teach", "ours", work / "photos/red.jpg", work / "photos/corner.jpg")
ndpipe("teach", "theirs", work / "photos/blue.jpg", work / "photos/cyan.jpg")
ndpipe("train")

kept = Path(__file__).parent / f"words-{ndpipe.status()['format']}"
kept.mkdir()
(kept / "changes.jsonl").write_text(ndpipe("export", "--labels", "--since", 0, "--top", 10).out)
(kept / "taught.jsonl").write_text(ndpipe("export", "--taught").out)
(kept / "history.jsonl").write_text(ndpipe("model", "history").out)
(kept / "vocabulary.txt").write_text(ndpipe("vocabulary", "show").out)
for name in ("state", "model", "photos"):
    shutil.copytree(work / name, kept / name, ignore=shutil.ignore_patterns("lock"))
