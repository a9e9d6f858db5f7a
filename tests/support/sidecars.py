"""Writing and reading keywords with exiftool, and what photo managers would make of them."""

import atexit
import json
import os
import subprocess
from functools import cache

FIELDS = ("XMP-dc:Subject", "XMP-lr:HierarchicalSubject", "XMP-digiKam:TagsList")


@cache
def running_exiftool():
    """One process serves every call, since starting it takes far longer than a call."""
    command = ["exiftool", "-stay_open", "True", "-@", "-"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate, b"-stay_open\nFalse\n")
    return process


def exiftool(*words):
    """What one command prints. It must succeed."""
    process, end, output = running_exiftool(), b"ended with ", b""
    lines = [*map(os.fsencode, ("-q", *words)), b"-echo3", end + b"${status}", b"-execute"]
    process.stdin.write(b"".join(line + b"\n" for line in lines))
    process.stdin.flush()
    while end not in output:
        line = process.stdout.readline()
        assert line, "exiftool has stopped"
        output += line
    output, _, status = output.partition(end)
    assert status == b"0\n", words
    return output


def make(sidecar, *keywords, more=()):
    """A new sidecar with a list of keywords for each of the first few FIELDS."""
    sidecar.unlink(missing_ok=True)
    pairs = zip(FIELDS, keywords, strict=False)
    exiftool("-o", sidecar, *(f"-{key}={word}" for key, words in pairs for word in words), *more)
    return sidecar


def read(sidecar):
    """The keywords of each of the FIELDS, and all else."""
    (tags,) = json.loads(exiftool("-j", "-G1", "-struct", "-XMP:all", "-Warning", sidecar))
    del tags["XMP-x:XMPToolkit"]
    return [tags.pop(field, []) for field in FIELDS], tags


def read_all(sidecars):
    """The keywords of each of the FIELDS, by the sidecar's name."""
    found = json.loads(exiftool("-j", "-G1", "-struct", *sidecars))
    return {tags["System:FileName"]: [tags.get(field, []) for field in FIELDS] for tags in found}


def ours(*labels):
    return [[f"NDPipe{separator}{label}" for label in labels] for separator in "/|/"]


def teach(ndpipe, photo, *options, code=0):
    ndpipe("teach", "--xmp", photo.parent, *options, code=code)
    return sorted(row["label"] for row in ndpipe("export", "--taught").rows)


def seen_by_managers(photo):
    """The user's keywords as paths, by the first field that exists, for each order of fields.

    As in Immich, the first sidecar that exists replaces the photo's fields of the same name.
    """
    names = (photo.with_name(photo.name + ".xmp"), photo.with_suffix(".xmp"))
    files = [photo, *[name for name in names if name.exists()][:1]]
    tags = {}
    for more in json.loads(exiftool("-j", "-struct", *files)):
        tags |= more
    separators = {"TagsList": "/", "HierarchicalSubject": "|", "Subject": "\0"}

    def first(*fields):
        field = next(field for field in fields if field in tags)
        words = [word for word in tags[field] if not word.startswith("NDPipe")]
        return sorted(">".join(word.split(separators[field])) for word in words)

    by_digikam = first("TagsList", "HierarchicalSubject", "Subject")
    assert first("HierarchicalSubject", "Subject") == by_digikam  # darktable
    return by_digikam


def export(ndpipe, *options):
    """Export, and see that doing so again changes nothing."""
    done = ndpipe("export", "--xmp", *options)
    again = ndpipe("export", "--xmp", *options)
    assert again.rows == [] and "removed" not in again.err
    return done


def edit(file, *changes):
    exiftool("-m", "-overwrite_original", *changes, file)


def names_beside(photo):
    return sorted(path.name for path in photo.parent.iterdir())
