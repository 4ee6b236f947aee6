"""Finding sample files: in a folder, by a numbered pattern, or from a list file."""

import os
import re
import unicodedata
from pathlib import Path

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.data.audio import recordings
from bittrue.data.dataset import ARRAY_SUFFIXES, Entry
from bittrue.data.image import images
from bittrue.data.tables import as_integer, composed, label_table, read_lines, unquote

RAW_SUFFIXES = (".bin", ".raw", ".dat", ".data", ".tensor")
SUFFIXES = (*images.SUFFIXES, *recordings.SUFFIXES, *ARRAY_SUFFIXES, *RAW_SUFFIXES)
PATTERN = re.compile(r"%(0\d)?d")

# What lies beside samples without being one.
_COMPANIONS = (
    ".txt",
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".md",
    ".toml",
    ".yaml",
    ".yml",
    ".db",
    ".ini",
    ".py",
    ".cache",
    ".names",
)
# What operating systems, file servers and editors leave in folders.
_LITTER = re.compile(
    r"\..*|~\$.*|.*~|__MACOSX|__pycache__|Icon[\r\uf00d]|lost\+found|\$RECYCLE\.BIN|System Volume Information"
    r"|@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|.*@Syno(EAStream|Resource)"
    r"|.*(Zone\.Identifier|[:\uf03a\uf022](encryptable|AFP_\w+|com\.(apple|dropbox)\.[\w.:-]+))(:\$DATA)?",
    re.S,
)
_PATH_COLUMN = re.compile(r"(image|img|file|sample)?[ _-]?(path|file|name|filename)?s?", re.I)
# A path may hold separators, so it ends at its closing quote, at a known suffix, or at the last separator.
_LINES = [
    re.compile(rf"\s*{path}(?:[\s,;|]+(?P<label>{label}))?", re.I)
    for path, label in [
        (r"""(?P<path>"(?:[^"]|"")+"|'[^']+')""", ".*"),
        (rf"(?P<path>.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))", ".*"),
        (r"(?P<path>.*?[^\s,;|])", r"[^\s,;|]+"),
    ]
]


def by_number(name: str) -> list[tuple[str, int]]:
    """A sort key that puts 2 before 10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


def children(folder: Path) -> list[Path]:
    try:
        found = [path for path in folder.iterdir() if not _LITTER.fullmatch(path.name)]
    except OSError as error:
        raise BittrueError(f"{folder}: {error.strerror}. Check the path.") from error
    return sorted(found, key=lambda path: (by_number(composed(path.name)), path.name))


def _is_sample(path: Path) -> bool:
    """Anything else counts as a sample, so that a file of an unknown kind is an error and not a gap."""
    named = re.fullmatch(r"readme|licen[cs]e|notice|labels(\.npy)?|icon_?", path.name, re.I)
    return not (named or path.suffix.lower() in _COMPANIONS or path.is_dir())


def _samples(paths: list[Path]) -> list[Path]:
    """Without the .npy in which Ultralytics caches the image of the same name."""
    stems = {path.stem for path in paths if path.suffix.lower() in images.SUFFIXES}
    return [path for path in paths if _is_sample(path) and not (path.suffix == ".npy" and path.stem in stems)]


def from_tree(folder: Path) -> list[Entry]:
    """Every sample below the folder, with no label."""
    found = [Entry(path.relative_to(folder).as_posix(), str(path)) for path in _descendants(folder)]
    return found or from_folder(folder)


def from_folder(folder: Path) -> list[Entry]:
    """The folder's files; or those of its subfolders, each labelled with the subfolder's name."""
    inside = children(folder)
    loose = _samples(inside)
    nested = [
        Entry(path.relative_to(folder).as_posix(), str(path), child.name)
        for child in inside
        if child.is_dir()
        for path in _descendants(child)
    ]
    if loose and nested:
        raise BittrueError(
            f"{folder} holds both samples ({loose[0].name}) and folders of them ({nested[0].name}). "
            "Keep one kind, or give a list file."
        )
    if not loose and not nested:
        raise BittrueError(f"{folder} holds no samples. Give a folder of images, arrays or raw tensors.")
    suffix = loose[0].suffix if loose else None
    if suffix in ("", *RAW_SUFFIXES) and all(re.fullmatch(f"[0-9]+{suffix}", path.name) for path in loose):
        width = min(len(path.stem) for path in loose)
        numbers = {int(path.stem): path for path in loose}
        if len(numbers) == len(loose):
            return _numbered(numbers, folder, f"%0{width}d{suffix}")
    return nested or [Entry(path.name, str(path)) for path in loose]


def _descendants(folder: Path) -> list[Path]:
    found, inside = [], children(folder)
    samples = set(_samples(inside))
    for path in inside:
        if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            found += _descendants(path)
        elif path in samples:
            found.append(path)
    return found


def from_pattern(pattern: Path) -> list[Entry]:
    """The files that a name such as `%05d.bin` matches."""
    field = PATTERN.search(pattern.name)
    assert field
    before, after = pattern.name[: field.start()], pattern.name[field.end() :]
    template = before.replace("%", "%%") + field[0] + after.replace("%", "%%")
    numbers = {
        int(match[1]): path
        for path in children(pattern.parent)
        if (match := re.fullmatch(f"{re.escape(before)}([0-9]+){re.escape(after)}", path.name))
        and template % int(match[1]) == path.name
    }
    if not numbers:
        raise BittrueError(f"{pattern}: no file matches, such as {template % 0}. Check the pattern.")
    return _numbered(numbers, pattern.parent, template)


def _numbered(found: dict[int, Path], folder: Path, template: str) -> list[Entry]:
    """A gap in a run of numbers is a missing sample. Numbers that are mostly gaps are only names."""
    run = range(min(found), max(found) + 1)
    numbers = run if run.stop - run.start < 2 * len(found) else sorted(found)
    paths = [found.get(number) or folder / (template % number) for number in numbers]
    return [Entry(path.name, str(path)) for path in paths]


def from_list(path: StrPath) -> list[Entry]:
    """The `path label` lines of a list file, below any title or header."""
    folder, lines = Path(path).parent, read_lines(path)
    table = label_table(lines)
    columns = [title for title in table.columns if title and _PATH_COLUMN.fullmatch(title)] if table else []
    if table and columns and list(table.columns) != [columns[0], table.label]:
        rows = list(zip(table.places, table.columns[columns[0]], table.columns[table.label], strict=True))
    else:  # two columns need no quotes around a path with a separator
        rows = [(place, *split_line(line)) for place, line in lines]
        while rows and _is_title(folder, *rows[0][1:]):
            del rows[0]
    if not rows:
        raise BittrueError(f"{path}: no line names a sample file. Write `path label` on each line.")
    entries = []
    for place, name, label in rows:
        name = name.replace("\\", "/")
        entries.append(Entry(name, on_disk(folder, name), label or None, place))
    return entries


def on_disk(folder: Path, name: str) -> str:
    """The file may have its accents in the other of Unicode's two forms."""
    path = os.path.join(folder, name)  # noqa: PTH118 - 10x faster
    if name.isascii():
        return path
    forms = (str(folder / unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (path, *forms)), path)


def split_line(line: str) -> tuple[str, str]:
    for form in _LINES:
        if match := form.fullmatch(line):
            return unquote(match["path"]), unquote(match["label"] or "")
    return line, ""


def _is_title(folder: Path, name: str, label: str) -> bool:
    if name.lower().endswith(SUFFIXES) or os.path.isfile(folder / name):  # noqa: PTH113 - never raises
        return False
    like_a_path = " " not in name or re.search(r"[/\\]\S+$", name)
    return not (like_a_path and (as_integer(label) is not None or re.search(r"[./\\]\w|^\d+$", name)))
