"""A private copy of a PostgreSQL installation, into which the extension is installed.

PostgreSQL finds its libraries and shared files relative to its own binary, so a copy that keeps their
relative positions works anywhere, and the original is never written to.
"""

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def cache_directory() -> Path:
    if "PGCOLUMNAR_CACHE" not in os.environ:
        raise SystemExit("run this through make or scripts/run, which set up PostgreSQL")
    return Path(os.environ["PGCOLUMNAR_CACHE"])


def checkout_directory() -> Path:
    """Where this checkout's installations and persistent clusters are."""
    return cache_directory() / f"{CHECKOUT.name[:20]}-{digest(str(CHECKOUT))}"


@dataclass(frozen=True)
class Installation:
    bin: Path
    major: int
    profile: str

    @staticmethod
    def stage(default_profile: str) -> "Installation":
        """The copy of an installation for one Cargo profile, which $PROFILE overrides."""
        directory, profile = checkout_directory(), os.environ.get("PROFILE") or default_profile
        listing = subprocess.check_output([os.environ["PG_CONFIG"]], text=True)
        config = dict(re.findall(r"(?m)^(\S+) = (.*)", listing))
        major = int(re.findall(r"\d+", config["VERSION"])[0])
        return Installation(
            _copy(config, directory / f"pg{major}-{profile}-{digest(listing)}"), major, profile
        )

    @staticmethod
    def build(default_profile: str) -> "Installation":
        """The same, with the extension freshly built and installed."""
        installation = Installation.stage(default_profile)
        environment = os.environ | {"PROFILE": installation.profile, "DESTDIR": ""}
        command = [CHECKOUT / "scripts/install", installation.bin / "pg_config"]
        if subprocess.call(command, cwd=CHECKOUT, env=environment):
            raise SystemExit("could not build the extension")
        return installation


def _copy(config: dict[str, str], root: Path) -> Path:
    """Return the copy's directory of programs."""
    copied = {Path(config[name]) for name in ("BINDIR", "PKGLIBDIR", "SHAREDIR")}
    prefix = os.path.commonpath(copied)
    if not root.exists():
        partial = root.with_name(f"{root.name}.{os.getpid()}")
        for directory in copied:
            target = partial / directory.relative_to(prefix)
            shutil.copytree(directory, target, symlinks=True, dirs_exist_ok=True)
        for directory in (Path(config[name]) for name in ("LIBDIR", "INCLUDEDIR", "INCLUDEDIR-SERVER")):
            if directory.is_relative_to(prefix):
                link = partial / directory.relative_to(prefix)
                if directory.exists() and not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(directory)
        if Path(prefix, "conda-meta").exists():
            for program in (partial / "bin").iterdir():
                _replace_conda_prefix(program, os.fsencode(prefix), os.fsencode(root))
        partial.rename(root)
    programs = root / Path(config["BINDIR"]).relative_to(prefix)
    targets = subprocess.check_output([programs / "pg_config", "--pkglibdir", "--sharedir"], text=True)
    if not all(Path(target).resolve().is_relative_to(root.resolve()) for target in targets.splitlines()):
        raise SystemExit(f"cannot make a private copy of the PostgreSQL in {prefix}: it is not relocatable")
    return programs


def _replace_conda_prefix(program: Path, old: bytes, new: bytes) -> None:
    """conda's builds do not relocate themselves, but their paths are padded so that they can be edited."""
    if program.is_symlink() or not (content := program.read_bytes()).startswith(b"\x7fELF"):
        return
    padded_path = re.escape(old) + rb"(/[\w/]*)\0{%d}" % (1 + max(0, len(new) - len(old)))
    program.write_bytes(re.sub(padded_path, lambda m: (new + m[1]).ljust(len(m[0]), b"\0"), content))
