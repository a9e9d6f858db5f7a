"""As make.py, for the kept catalog with copies and a serving version of trained blocks."""

import shutil
import subprocess
from pathlib import Path

from support.copies import design_and_build
from support.programs import Ndpipe
from support.tuning import teach_striped, write_staged, write_striped

subprocess.run(["mount", "-t", "tmpfs", "none", "/srv"], check=True)
work = Path("/srv")
ndpipe = Ndpipe(work / "state", write_staged(work / "model", widths=(4, 8, 8, 16)))
teach_striped(ndpipe, work / "photos", range(12))
ndpipe("label", write_striped(work / "photos", range(12, 15)))
ndpipe("train")
ndpipe("train", "--split", "layer3", "--steps", 20, "--force")
design_and_build(ndpipe, work / "photos")

kept = Path(__file__).parent / f"deep-{ndpipe.status()['format']}"
kept.mkdir()
(kept / "changes.jsonl").write_text(ndpipe("export", "--labels", "--since", 0, "--top", 10).out)
(kept / "taught.jsonl").write_text(ndpipe("export", "--taught").out)
(kept / "history.jsonl").write_text(ndpipe("model", "history").out)
ndpipe("model", "export", kept / "version.safetensors")
for name in ("state", "model"):
    shutil.copytree(work / name, kept / name, ignore=shutil.ignore_patterns("lock", "*.svg"))

# What the catalog makes of photos that it has not seen.
write_striped(kept / "later", range(15, 18))
later = shutil.copytree(kept / "later", work / "later")
(kept / "later.jsonl").write_text(ndpipe("label", later, "--head", "custom").out)
