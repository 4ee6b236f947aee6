"""The C API's page has every name of bittrue.h, and no other."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEADER = re.sub(r"(?s)/\*.*?\*/", "", (ROOT / "runtime/include/bittrue.h").read_text("utf-8"))
PAGE = next((ROOT / "docs").rglob("c-api.md")).read_text("utf-8")


def test_the_signatures_are_the_header_s():
    declared = re.findall(r"(?m)^(?:BT_API|static inline) ([^()]+\([^)]*\))", HEADER)
    assert {" ".join(text.split()) for text in declared} == set(re.findall(r"`([^`=]*bt_\w+\(.*?\))`", PAGE))


def test_each_struct_s_row_has_its_fields():
    structs = re.findall(r"typedef struct \{([^}]*)\} (\w+);", HEADER)
    assert structs
    for body, name in structs:
        row = re.search(rf"(?m)^\| `{name}` \|(.*)", PAGE)[1]
        fields = set(re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)) - {"size"}
        assert set(re.findall(r"`([a-z_]+)`", row)) == fields, name


def test_the_names_are_the_header_s():
    on_page, in_header = (set(re.findall(r"(?i)\bbt_\w+", text)) for text in (PAGE, HEADER))
    assert on_page == in_header - {"BT_API", "BT_EXPORTS"}
