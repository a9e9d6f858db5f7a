"""Make the kept catalog for the current format: `make test-programs`, then, in tests/,

    unshare --map-root-user --mount PYTHON -m catalogs.make

It works in a private /srv, so that the catalog holds no path of the machine that made it.
A released format's catalog is never made again.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from support.models import resnet_tensors, write_model
from support.pictures import encode, exif, picture, write, write_library
from support.programs import Ndpipe

subprocess.run(["mount", "-t", "tmpfs", "none", "/srv"], check=True)
work = Path("/srv")
names = ["n02123045", "our dog", "écureuil"]
ndpipe = Ndpipe(
    work / "state",
    write_model(work / "model", resnet_tensors(width=2, features=16, classes=3), label_names=names),
)

photos = write_library(work / "photos", 4)
shutil.copy(photos[0], work / "photos/copy.jpg")
write(
    work / "photos/dated.png",
    encode(picture(5, (16, 12)), "PNG", exif=exif(6, "2024:04:27 09:30:00")),
)
write(work / "photos/cut.jpg", encode(picture(6))[:-100])
write(work / "odd/empty.jpg", b"")
write(work / "odd/caf\udce9.jpg", encode(picture(7)))
for fit in ("crop", "pad"):
    ndpipe("label", work / "photos", work / "odd", "--fit", fit, code=3)
ndpipe("label", work / "photos", "--precision", "int8")
ndpipe("teach", "ours", photos[0], work / "photos/dated.png", "--group", "holiday")
ndpipe("teach", "theirs", photos[1], work / "odd/caf\udce9.jpg")
ndpipe("train")
ndpipe("teach", "--not", "ours", photos[1])
ndpipe("train", "--force")
ndpipe("teach", "untrained", photos[0], "--head", "other")
ndpipe("compact", "design")
ndpipe("compact", "build")
ndpipe("label", work / "photos", "--copies", "always")
ndpipe("forget", photos[2])
photos[2].unlink()
photos[3].unlink()
ndpipe("label", work / "photos")

kept = Path(__file__).parent / f"format-{ndpipe.status()['format']}"
kept.mkdir()
(kept / "changes.jsonl").write_text(ndpipe("export", "--labels", "--since", 0, "--top", 10).out)
(kept / "taught.jsonl").write_text(ndpipe("export", "--taught").out)
(kept / "history.jsonl").write_text(ndpipe("model", "history").out)
np.save(kept / "features.npy", list(ndpipe.features().values()))
for name in ("state", "model", "photos"):
    shutil.copytree(work / name, kept / name, ignore=shutil.ignore_patterns("lock"))
