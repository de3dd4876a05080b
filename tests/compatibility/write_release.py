"""Records a release in releases/NAME, by running the release's own code.

mkdir FOLDER && git archive NAME | tar -x -C FOLDER && make -C FOLDER setup
FOLDER/.venv/bin/python tests/compatibility/write_release.py FOLDER NAME
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).resolve().parent


def pack(root, archive, foreign):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    for path in filter(Path.is_file, root.rglob("*")):
        if any(bytes(place) in path.read_bytes() for place in foreign):
            sys.exit(f"{path.relative_to(root)} holds a path of this machine")
    # xz, unlike gzip, stores the several copies of a model once.
    with tarfile.open(archive, "w:xz") as file:
        for path in sorted(root.iterdir()):
            file.add(path, path.name, filter=anonymous)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the release, unpacked and built")
    parser.add_argument("name", help="its tag or commit")
    arguments = parser.parse_args()
    source, out = arguments.folder.resolve(), HERE / "releases" / arguments.name
    if out.exists():
        parser.error(f"{out} exists, and a release is recorded once")
    logging.basicConfig(level=logging.ERROR)
    sys.path[:0] = map(str, [source / "lib", source / "cli", *source.glob("services/*"), source / "tests"])
    with tempfile.TemporaryDirectory(prefix="reticent-") as scratch, chdir(scratch):
        root = Path(scratch).resolve()
        os.environ.update(
            HF_HUB_CACHE=str(root / "hub"),
            HF_HUB_OFFLINE="1",
            HF_HUB_DISABLE_TELEMETRY="1",
            GRPC_VERBOSITY="NONE",
            GRPC_ENABLE_FORK_SUPPORT="0",
            RETICENT_STATE=str(root / "local/state"),
        )
        # Only now, since they import the release, and the hub's client reads the environment once.
        import interface
        import write_stores

        described = interface.describe(next(source.glob("docs/**/python-api.md")))
        facts = write_stores.write(root)
        out.mkdir(parents=True)
        pack(root, out / "stores.tar.xz", foreign=(source, HERE.parents[1], Path(sys.prefix)))
    (out / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    (out / "interface.json").write_text(interface.to_json(described))
    buf = Path(sys.executable).with_name("buf")
    subprocess.run(
        [buf, "build", "--exclude-source-info", "-o", out / "protos.binpb"], cwd=source, check=True
    )


if __name__ == "__main__":
    main()
